-- Adoption merges the owner of a key in SANDPOOL_API_KEYS into a named owner. From its first step,
-- `current_owner` gives the new name for the old, so every record is found by its id throughout.
-- Further steps move what is listed or counted. Batches, webhooks, ended sessions and idempotency
-- keys keep the old name.

local adoption = {PAGE = 200}

-- Moves a member between two sorted sets, with its score.
function adoption.move_member(from, to, id)
  local score = call('ZSCORE', from, id)
  if score then
    call('ZREM', from, id)
    call('ZADD', to, score, id)
  end
end

function adoption.move_job(id, status, old, new)
  local job = fields_of(job_key(id), 'status', 'queue')
  if job.status ~= status then  -- It has expired.
    call('ZREM', status_key(status, old), id)
    return 0
  end
  local score = tonumber(call('ZSCORE', status_key(status, old), id))
  call('ZREM', status_key(status, old), id)
  index_for_owner(new, id, status, status, score)
  call('HSET', job_key(id), 'owner', new)
  if job.queue and is_held(id, job.queue) then
    leave_line(lane_of(job.queue), old, id)
    hold(id, job.queue, new, score_of(id, job.queue) + HELD)
  end
  touch_owner(old)
  touch_owner(new)
  return 1
end

-- Returns 'adopted', or why not: 'taken' by another owner, or 'revoked'.
function ops.adopt_key(args)
  even_when_full()
  local key = fields_of(key_record(args.id), 'v', 'owner', 'adopted')
  if key.v then
    return not key.owner and 'revoked' or key.owner ~= args.owner and 'taken' or 'adopted'
  end
  store_key(args.id, args.digest, args.owner, args.label)
  call('HSET', key_record(args.id), 'adopted', 1)
  call('HSET', P .. 'adoptions', args.former, args.owner)
  call('DEL', P .. 'owner:' .. args.former, secret_key(args.former))
  call('ZREM', P .. 'owners', args.former)
  call('SADD', P .. 'adopted:' .. args.owner, args.former)
  call('HSET', secret_key(args.owner), 'shared_until', int(now + tonumber(args.overlap_ms)))
  return 'adopted'
end

-- Moves some of a former owner's records. Returns whether none is left, and how many jobs, files
-- and sessions it moved.
function ops.move_records(args)
  even_when_full()
  local old, jobs, files, sessions, left = args.former, 0, 0, 0, adoption.PAGE
  local new = current_owner(old)
  if new == old then
    return {1, 0, 0, 0}
  end
  for _, id in ipairs(call('SRANDMEMBER', P .. 'sessions:' .. old, int(left))) do
    call('SREM', P .. 'sessions:' .. old, id)
    if call('EXISTS', session_key(id)) == 1 then
      call('SADD', P .. 'sessions:' .. new, id)
      call('HSET', session_key(id), 'owner', new)
      sessions = sessions + 1
    end
    left = left - 1
  end
  for _, status in ipairs(args.statuses) do
    local index = status_key(status, old)
    for _, id in ipairs(call('ZRANGEBYSCORE', index, '-inf', '+inf', 'LIMIT', 0, int(left))) do
      jobs, left = jobs + adoption.move_job(id, status, old, new), left - 1
    end
  end
  local index = P .. 'files:' .. old
  for _, id in ipairs(call('ZRANGEBYSCORE', index, '-inf', '+inf', 'LIMIT', 0, int(left))) do
    adoption.move_member(index, P .. 'files:' .. new, id)
    if call('EXISTS', file_key(id)) == 1 then
      call('HSET', file_key(id), 'owner', new)
      files = files + 1
    end
    left = left - 1
  end
  local is_done = left > 0 and storage.move(old, new)
  if is_done then
    usage.move(old, new)
  end
  return {is_done and 1 or 0, jobs, files, sessions}
end
