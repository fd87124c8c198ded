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

-- Apart from the other settings, since a reader of those refuses a field that it does not know.
function ops.publish_replicas()
  even_when_full()
  call('HDEL', P .. 'policy', 'replicas')
  local count = arg()
  if count ~= '0' then
    call('HSET', P .. 'policy', 'replicas', count)
  end
end

function ops.replicas()
  return call('HGET', P .. 'policy', 'replicas') or 0
end

-- Changes nothing, but counts as a write, which a replica refuses.
function ops.check_primary()
  even_when_full()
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

-- Cancels the jobs of a submit that the replicas did not confirm, and does not wait for them.
ops.withdraw = ops.cancel

-- The set orders jobs from one millisecond by id, so among those the head of a queue wins.
local function oldest_queued()
  local id, since = unpack(call('ZRANGE', P .. 'status:queued', 0, 0, 'WITHSCORES'))
  local lowest_stamp = math.huge
  for _, queue in ipairs(call('SMEMBERS', P .. 'queues')) do
    local head, stamp = unpack(call('ZRANGE', P .. 'waiting:' .. queue, 0, 0, 'WITHSCORES'))
    local its_since = head and call('ZSCORE', P .. 'status:queued', head)
    if its_since and tonumber(its_since) == tonumber(since) and tonumber(stamp) < lowest_stamp then
      id, lowest_stamp = head, tonumber(stamp)
    end
  end
  return id
end

-- Readiness rests on this, so it fails on a replica.
function ops.overview()
  ops.check_primary()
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
    {oldest_queued()},
  }
end
