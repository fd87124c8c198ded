-- Finds jobs: by filters, newest first, and by the start of an id.

do
  local MOST_SEEN = 1000

  -- Whether an earlier release may have queued jobs since the last sweep. Those are not indexed.
  local function needs_sweep()
    return foreign_stamps() ~= tonumber(call('HGET', P .. 'own-stamps', 'swept') or 0)
  end

  function ops.begin_sweep()
    return needs_sweep() and foreign_stamps() or nil
  end

  -- Indexes and counts one page of a status's jobs. Returns the cursor of the next, or 0.
  function ops.sweep(args)
    even_when_full()
    local cursor, page = unpack(call('ZSCAN', status_key(args.status, ''), args.cursor, 'COUNT', 200))
    for at = 1, #page, 2 do
      if job_of(page[at]) then
        storage.owner_of_job(page[at])
        storage.count_if_missed(page[at])
      end
    end
    return cursor
  end

  function ops.end_sweep(args)
    even_when_full()
    call('HSET', P .. 'own-stamps', 'swept', args.stamps)
  end

  -- Entries for all the jobs of these statuses, in no order. Nil if there are too many.
  local function few_with_status(statuses, owner)
    local total, entries = 0, {}
    for _, status in ipairs(statuses) do
      total = total + call('ZCARD', status_key(status, owner))
    end
    if total > MOST_SEEN then
      return nil
    end
    for _, status in ipairs(statuses) do
      for _, id in ipairs(call('ZRANGE', status_key(status, owner), 0, -1)) do
        local submitted_at = call('HGET', job_key(id), 'submitted_at')
        entries[#entries + 1] = submitted_at and submission_entry(id, submitted_at) or nil
      end
    end
    return entries
  end

  -- Looks at the entries from `since` to just below `before`, or more. Returns the matches, and the
  -- `before` to go on from, which is '' at the end. Returns nil if a sweep must come first.
  function ops.find_jobs(args)
    local owner = OWNER == '' and current_owner(args.owner) or OWNER
    local wanted, found, count = {}, {}, tonumber(args.count)
    for _, status in ipairs(args.statuses) do
      wanted[status] = true
    end
    local entries = few_with_status(args.statuses, owner)
    local is_whole = entries ~= nil
    if not is_whole then
      if args.is_swept ~= '1' and needs_sweep() then
        return nil
      end
      entries = call('ZREVRANGEBYLEX', submissions_key(owner), '(' .. args.before,
        '[' .. args.since, 'LIMIT', 0, MOST_SEEN)
    end
    for _, entry in ipairs(entries) do
      local job = job_of(string.match(entry, '_(.*)'), 'runtime')
      if job and wanted[job.status] and (args.runtime == '' or job.runtime == args.runtime) then
        found[#found + 1] = entry
        if not is_whole and #found == count then
          return {found, entry}
        end
      end
    end
    return {found, not is_whole and #entries == MOST_SEEN and entries[#entries] or ''}
  end

  -- One page of the installation's keys that match a pattern. Returns the next cursor, or 0.
  function ops.scan_keys(args)
    local cursor, keys = unpack(call('SCAN', args.cursor, 'MATCH', P .. args.pattern,
      'COUNT', MOST_SEEN))
    for index, key in ipairs(keys) do
      keys[index] = string.sub(key, #P + 1)
    end
    return {cursor, keys}
  end
end
