-- Accepting work. A submission is accepted whole or not at all, so every check precedes any write.

local OPTIONAL_FIELDS = {'metadata', 'blobs', 'webhook', 'webhook_format', 'owner'}

local function read_new_job()
  return {
    id = arg(), v = arg(), runtime = arg(), priority = arg(), spec = arg(), metadata = arg(),
    blobs = arg(), webhook = arg(), webhook_format = arg(), start_within_ms = arg(), owner = OWNER,
  }
end

local function create_job(job, ttl_ms)
  local key = job_key(job.id)
  -- The first write, or the pins before it: a full Redis refuses either.
  call('HSET', key, 'v', job.v, 'status', 'queued', 'runtime', job.runtime,
    'priority', job.priority, 'spec', job.spec, 'attempts', 0, 'submitted_at', int(now),
    'ttl_ms', ttl_ms)
  for _, name in ipairs(OPTIONAL_FIELDS) do
    set_if_given(key, name, job[name])
  end
  call('ZADD', P .. 'status:queued', int(now), job.id)
  if job.owner ~= '' then
    call('ZADD', status_key('queued', job.owner), int(now), job.id)
  end
  if job.start_within_ms ~= '' then
    call('ZADD', P .. 'deadlines', int(now + tonumber(job.start_within_ms)), job.id)
  end
  send(job.id, job.priority)
end

local function finishes_per_s()
  local minute = math.floor(now / 60000)
  local count = tonumber(call('GET', P .. 'finishes:' .. int(minute)) or 0)
    + tonumber(call('GET', P .. 'finishes:' .. int(minute - 1)) or 0)
  return count / (60 + now % 60000 / 1000)
end

local function seconds_to_finish(count)
  return int(math.min(math.ceil(count / math.max(finishes_per_s(), 0.1)), 300))
end

local function owners_excess(count, bound)
  local key = status_key('queued', OWNER)
  if bound == 0 or call('ZCARD', key) + count <= bound then
    return 0
  end
  for _, id in ipairs(call('ZRANGE', key, 0, 19)) do
    if call('EXISTS', job_key(id)) == 0 then
      call('ZREM', key, id)  -- Evicted. It must not count against its owner for ever.
    end
  end
  return call('ZCARD', key) + count - bound
end

-- Returns the reason to refuse the jobs, or else pins their blobs. `owner_bound` is 0 for none.
local function admit(jobs, max_queued, owner_bound)
  local excess = owners_excess(#jobs, owner_bound)
  if excess > 0 then
    return {'owner_full', seconds_to_finish(excess)}
  end
  excess = call('ZCARD', P .. 'status:queued') + #jobs - max_queued
  if excess > 0 then
    return {'full', seconds_to_finish(excess)}
  end
  local missing = pin_inputs(jobs)
  return missing and {'expired', missing}
end

-- `kind` is 'job', for one job of the same id, or 'batch'. Returns a verdict and a detail.
function ops.submit()
  local kind, id, once, fingerprint = arg(), arg(), arg(), arg()
  local ttl_ms, max_queued, owner_bound = arg(), tonumber(arg()), tonumber(arg())
  local batch_webhook = arg()
  local key = P .. kind .. ':' .. id
  if call('EXISTS', key) == 1 then
    return {'accepted', id}
  end
  if once ~= '' and OWNER ~= '' then
    once = OWNER .. ':' .. once
  end
  local first = once ~= '' and call('GET', P .. 'once:' .. once)
  local first_print = first and call('HGET', P .. kind .. ':' .. first, 'fingerprint')
  if first_print then
    return {first_print == fingerprint and 'accepted' or 'conflict', first}
  end

  local jobs = {}
  while more_args() do
    jobs[#jobs + 1] = read_new_job()
  end
  local refused = admit(jobs, max_queued, owner_bound)
  if refused then
    return refused
  end

  for _, job in ipairs(jobs) do
    create_job(job, ttl_ms)
    if kind == 'batch' then
      call('HSET', job_key(job.id), 'batch', id)
      call('RPUSH', P .. 'batch-jobs:' .. id, job.id)
    end
  end
  if kind == 'batch' then
    call('HSET', key, 'v', int(FORMAT), 'total', int(#jobs), 'finished', 0, 'ttl_ms', ttl_ms)
    set_if_given(key, 'webhook', batch_webhook)
    set_if_given(key, 'owner', OWNER)
  end
  if once ~= '' then
    call('HSET', key, 'once', once, 'fingerprint', fingerprint)
    call('SET', P .. 'once:' .. once, id)
  end
  return {'accepted', id}
end

-- Submits an ended job again under a new id, once.
function ops.retry()
  local old_id, id, max_queued, owner_bound = arg(), arg(), tonumber(arg()), tonumber(arg())
  local job = job_of(old_id, 'finished_at', 'retried_as', 'runtime', 'priority', 'spec',
    'metadata', 'blobs', 'webhook', 'webhook_format', 'ttl_ms', 'owner')
  if not job or not job.finished_at then
    return {job and 'unfinished' or 'unknown', old_id}
  end
  if job.retried_as then
    return {'accepted', job.retried_as}
  end
  job.id, job.start_within_ms = id, ''
  for _, name in ipairs(OPTIONAL_FIELDS) do
    job[name] = job[name] or ''
  end
  local refused = admit({job}, max_queued, owner_bound)
  if refused then
    return refused
  end
  create_job(job, job.ttl_ms)
  call('HSET', job_key(old_id), 'retried_as', id)
  return {'accepted', id}
end
