-- Read-only operations on jobs and batches.

function ops.read_jobs(args)
  local rows = {}
  for index, id in ipairs(args.ids) do
    rows[index] = call('HMGET', visible(job_key(id)), unpack(args.fields))
  end
  return rows
end

-- Returns the job's fields and, unless it has ended, the id of its last event.
function ops.poll(args)
  local id = args.id
  local last = call('HEXISTS', job_key(id), 'finished_at') == 0
    and call('XREVRANGE', events_key(id), '+', '-', 'COUNT', 1)[1]
  return {call('HMGET', visible(job_key(id)), unpack(args.fields)), last and last[1] or '0-0'}
end

local function jobs_ahead(id, queue)
  local sequence = call('ZSCORE', P .. 'waiting:' .. queue, id)
  if not sequence then
    return 0
  end
  local count = call('ZRANK', P .. 'waiting:' .. queue, id)
  for _, sibling in ipairs(sibling_queues(queue)) do
    count = count + call('ZCOUNT', P .. 'waiting:' .. sibling, '-inf', int(tonumber(sequence)))
  end
  return count
end

-- Returns how many jobs of its tier and runtime are ahead, or else the time left of its back-off.
function ops.position(args)
  local id = args.id
  local queue = call('HGET', job_key(id), 'queue')
  local resume = call('ZSCORE', P .. 'delayed', id)
  return {
    queue and jobs_ahead(id, queue) or 0,
    resume and math.max(1, tonumber(resume) - now) or 0,
  }
end

function ops.latest(args)
  local last, ids = int(tonumber(args.count) - 1), {}
  for _, status in ipairs(args.statuses) do
    for _, id in ipairs(call('ZREVRANGE', status_key(status, OWNER), 0, last)) do
      ids[#ids + 1] = id
    end
  end
  return ids
end

function ops.read_batch(args)
  return call('HGETALL', visible(P .. 'batch:' .. args.id))
end

function ops.batch_jobs(args)
  local id = args.id
  return is_visible(P .. 'batch:' .. id) and call('LRANGE', P .. 'batch-jobs:' .. id, 0, -1) or {}
end
