-- Workers' liveness, and what they publish. Celery's own heartbeats stop during a drain.

-- Returns 1 if the worker was not listed, in which case Redis may have lost what it published.
function ops.beat()
  even_when_full()
  local name = arg()
  call('HSET', P .. 'worker-info', name, arg())
  return call('ZADD', P .. 'workers', int(now + LEASE_MS), name)
end

function ops.leave()
  local name = arg()
  call('ZREM', P .. 'workers', name)
  call('HDEL', P .. 'worker-info', name)
end

-- Takes the policy, a webhook secret and whether it replaces the stored one, then pairs of
-- runtime name and description.
function ops.publish()
  even_when_full()
  call('HSET', P .. 'policy', 'settings', arg())
  local secret = arg()
  call(arg() == '1' and 'HSET' or 'HSETNX', P .. 'policy', 'webhook_secret', secret)
  while more_args() do
    call('HSET', P .. 'runtimes', arg(), arg())
  end
end

function ops.published()
  return {call('HGET', P .. 'policy', 'settings'), call('HVALS', P .. 'runtimes')}
end

-- Returns a value that lasts as long as the installation. The first caller's offer becomes it.
function ops.constant()
  even_when_full()
  local name = arg()
  call('HSETNX', P .. 'policy', name, arg())
  return call('HGET', P .. 'policy', name)
end

function ops.workers()
  local workers = {}
  for _, name in ipairs(call('ZRANGEBYSCORE', P .. 'workers', int(now), '+inf')) do
    workers[#workers + 1] = call('HGET', P .. 'worker-info', name)
  end
  return workers
end

-- Unlike `workers`, this keeps a silent worker until a reaper has given up on it.
function ops.worker_names()
  return call('ZRANGE', P .. 'workers', 0, -1)
end

function ops.overview()
  local queues = {}
  for _, queue in ipairs(call('SMEMBERS', P .. 'queues')) do
    queues[#queues + 1] = {queue, call('ZCARD', P .. 'waiting:' .. queue)}
  end
  return {
    now,
    call('ZCARD', P .. 'status:queued'),
    call('ZCARD', P .. 'status:running'),
    call('ZCOUNT', P .. 'status:failed', int(now), '+inf'),
    queues,
    call('ZRANGE', P .. 'status:queued', 0, 0),
  }
end
