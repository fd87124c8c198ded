-- Reads. None of these writes, and none returns a job's spec unless asked.

-- Takes the names of fields, then ids. Returns each job's values.
function ops.read_jobs()
  local names, rows = {}, {}
  for name in words(arg()) do
    names[#names + 1] = name
  end
  while more_args() do
    rows[#rows + 1] = call('HMGET', visible(job_key(arg())), unpack(names))
  end
  return rows
end

-- Returns the job's values as `read_jobs` does, and where to wait in its stream until it ends.
function ops.poll()
  local id = ARGV[5]
  local last = call('HEXISTS', job_key(id), 'finished_at') == 0
    and call('XREVRANGE', events_key(id), '+', '-', 'COUNT', 1)[1]
  return {ops.read_jobs()[1], last and last[1] or '0-0'}
end

local function jobs_ahead(id, queue)
  local stamp = call('ZSCORE', P .. 'waiting:' .. queue, id)
  if not stamp then
    return 0
  end
  local count = call('ZRANK', P .. 'waiting:' .. queue, id)
  for _, sibling in ipairs(sibling_queues(queue)) do
    count = count + call('ZCOUNT', P .. 'waiting:' .. sibling, '-inf', int(tonumber(stamp)))
  end
  return count
end

-- Returns how many jobs of its tier and runtime are ahead, or else the time left of its back-off.
function ops.position()
  local id = arg()
  local queue = call('HGET', job_key(id), 'queue')
  local resume = call('ZSCORE', P .. 'delayed', id)
  return {
    queue and jobs_ahead(id, queue) or 0,
    resume and math.max(1, tonumber(resume) - now) or 0,
  }
end

-- Takes a count, then statuses. Returns the ids of the latest jobs of each.
function ops.latest()
  local last, ids = int(tonumber(arg()) - 1), {}
  while more_args() do
    for _, id in ipairs(call('ZREVRANGE', status_key(arg(), OWNER), 0, last)) do
      ids[#ids + 1] = id
    end
  end
  return ids
end

function ops.read_batch()
  return call('HGETALL', visible(P .. 'batch:' .. arg()))
end

function ops.batch_jobs()
  local id = arg()
  return is_visible(P .. 'batch:' .. id) and call('LRANGE', P .. 'batch-jobs:' .. id, 0, -1) or {}
end
