-- Celery messages. They are written here, with the record, so a job never lacks its first one.

-- Celery's message protocol 2 in kombu's envelope. It carries the job's id and nothing else,
-- because Flower shows arguments. The stamp comes first, where `stamp_of` reads it.
local function message(id, queue, stamp)
  local task_id = id .. '.' .. int(call('HINCRBY', job_key(id), 'messages', 1))
  return '{"stamp":' .. stamp .. ',"body":"[[\\"' .. id .. '\\"],{},{}]",'
    .. '"content-type":"application/json","content-encoding":"utf-8",'
    .. '"headers":{"task":"sandpool.run","id":"' .. task_id .. '","argsrepr":"' .. id .. '"},'
    .. '"properties":{"delivery_tag":"' .. task_id .. '",'
    .. '"delivery_info":{"exchange":"","routing_key":"' .. queue .. '"}}}'
end

local function stamp_of(text)
  return tonumber(string.match(text, '^{"stamp":(%d+)') or 0)
end

local function leave_queue(id, queue)
  call('ZREM', P .. 'waiting:' .. queue, id)
  if call('EXISTS', P .. 'waiting:' .. queue) == 0 then
    call('DEL', P .. queue)  -- Any messages left are those of cancelled jobs.
    call('SREM', P .. 'queues', queue)
    call('HDEL', P .. 'suspects', queue)
  end
end

local function stop_waiting(id)
  local queue = call('HGET', job_key(id), 'queue')
  if queue then
    call('HDEL', job_key(id), 'queue')
    leave_queue(id, queue)
  end
  call('ZREM', P .. 'delayed', id)
end

-- The format is part of a queue's name, so a worker never meets a job that it cannot read.
local function send(id, tier)
  stop_waiting(id)
  local job = fields_of(job_key(id), 'v', 'runtime')
  local queue = 'queue:' .. job.v .. ':' .. tier .. ':' .. job.runtime
  local stamp = int(call('INCR', P .. 'stamp'))
  call('HSET', job_key(id), 'queue', queue)
  call('ZADD', P .. 'waiting:' .. queue, stamp, id)
  call('SADD', P .. 'queues', queue)
  call('LPUSH', P .. queue, message(id, queue, stamp))
end

local function send_later(id, tier, delay_ms)
  stop_waiting(id)
  call('HSET', job_key(id), 'next_tier', tier)
  call('ZADD', P .. 'delayed', int(now + delay_ms), id)
end

-- Every job of the queue that is stamped below this has no message in it.
local function oldest_stamp(queue)
  local oldest = call('LINDEX', P .. queue, -1)
  if not oldest then
    return tonumber(call('GET', P .. 'stamp') or 0) + 1
  end
  return stamp_of(oldest)
end

-- The queues of the other formats with this one's tier and runtime. Together they are one line of
-- jobs, in the order of their stamps.
local function sibling_queues(queue)
  local own, rest = string.match(queue, '^queue:(%d+)(:.*)')
  local siblings = {}
  for version = 1, JOB_FORMAT do
    if version ~= tonumber(own) then
      siblings[#siblings + 1] = 'queue:' .. int(version) .. rest
    end
  end
  return siblings
end

-- A waiting job, for the worker that has taken its message: its queue, priority, format and spec;
-- the sibling queue with the oldest message before it, or ''; and whether it needs the blob store.
function ops.peek()
  local id = arg()
  local job = job_of(id, 'queue', 'priority', 'spec', 'needs_blobs')
  if not job or not job.queue then
    return nil
  end
  local ahead, least = '', tonumber(call('ZSCORE', P .. 'waiting:' .. job.queue, id) or 0)
  for _, sibling in ipairs(sibling_queues(job.queue)) do
    local stamp = oldest_stamp(sibling)
    if stamp < least then
      ahead, least = sibling, stamp
    end
  end
  local needs_blobs = job.needs_blobs and 1 or call('HEXISTS', job_key(id), 'blobs')
  return {job.queue, job.priority, job.v, job.spec or '', ahead, needs_blobs}
end

local NEAR_THE_HEAD = 100

-- How many messages belong before this stamp. Nil if it is there, or belongs far back.
local function messages_before(queue, stamp)
  for count = 0, NEAR_THE_HEAD do
    local text = call('LINDEX', P .. queue, int(-1 - count))
    if not text or stamp_of(text) > stamp then
      return count
    elseif stamp_of(text) == stamp then
      return nil
    end
  end
end

-- A worker took the message but cannot start the job now. It returns to its own place, since
-- the search for lost messages relies on their order. That search also covers one left out here.
function ops.put_back()
  even_when_full()
  local id = arg()
  local job = job_of(id, 'queue')
  local stamp = job and job.queue and call('ZSCORE', P .. 'waiting:' .. job.queue, id)
  local count = stamp and messages_before(job.queue, tonumber(stamp))
  if not count then
    return
  end
  local earlier = {}
  for index = 1, count do
    earlier[index] = call('RPOP', P .. job.queue)
  end
  call('RPUSH', P .. job.queue, message(id, job.queue, int(tonumber(stamp))))
  for index = count, 1, -1 do
    call('RPUSH', P .. job.queue, earlier[index])
  end
end

-- This worker could never run the job. It steps aside for a while, so that it blocks no other.
function ops.decline()
  even_when_full()
  local id = arg()
  local job = job_of(id, 'queue', 'priority')
  if job and job.queue then
    send_later(id, job.priority, 250 * math.min(call('HINCRBY', job_key(id), 'declines', 1), 20))
  end
end
