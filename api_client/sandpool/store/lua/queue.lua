-- Celery's queues. A message is written in the same step as its job's record.

-- Celery's message protocol 2 in kombu's envelope. It carries the job's id and nothing else,
-- because Flower shows arguments. The sequence number comes first, for `sequence_of`.
local function message(id, queue, sequence)
  local task_id = id .. '.' .. int(call('HINCRBY', job_key(id), 'messages', 1))
  return '{"stamp":' .. sequence .. ',"body":"[[\\"' .. id .. '\\"],{},{}]",'
    .. '"content-type":"application/json","content-encoding":"utf-8",'
    .. '"headers":{"task":"sandpool.run","id":"' .. task_id .. '","argsrepr":"' .. id .. '"},'
    .. '"properties":{"delivery_tag":"' .. task_id .. '",'
    .. '"delivery_info":{"exchange":"","routing_key":"' .. queue .. '"}}}'
end

local function sequence_of(text)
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
  local sequence = int(call('INCR', P .. 'stamp'))
  call('HSET', job_key(id), 'queue', queue)
  call('ZADD', P .. 'waiting:' .. queue, sequence, id)
  call('SADD', P .. 'queues', queue)
  call('LPUSH', P .. queue, message(id, queue, sequence))
end

local function send_later(id, tier, delay_ms)
  stop_waiting(id)
  call('HSET', job_key(id), 'next_tier', tier)
  call('ZADD', P .. 'delayed', int(now + delay_ms), id)
end

-- A waiting job with a lower sequence number than this has no message in the queue.
local function oldest_sequence(queue)
  local oldest = call('LINDEX', P .. queue, -1)
  if not oldest then
    return tonumber(call('GET', P .. 'stamp') or 0) + 1
  end
  return sequence_of(oldest)
end

-- The other formats' queues for the same tier and runtime. Sequence numbers order jobs across them.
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

-- Describes a waiting job to the worker that has taken its message. See `QueuedJob` in leases.py.
function ops.peek(args)
  local id = args.id
  local job = job_of(id, 'queue', 'priority', 'spec', 'needs_blobs')
  if not job or not job.queue then
    return nil
  end
  local ahead, least = '', tonumber(call('ZSCORE', P .. 'waiting:' .. job.queue, id) or 0)
  for _, sibling in ipairs(sibling_queues(job.queue)) do
    local sequence = oldest_sequence(sibling)
    if sequence < least then
      ahead, least = sibling, sequence
    end
  end
  local needs_blobs = job.needs_blobs and 1 or call('HEXISTS', job_key(id), 'blobs')
  return {'queue', job.queue, 'priority', job.priority, 'v', job.v, 'spec', job.spec or '',
    'queue_ahead', ahead, 'needs_blobs', int(needs_blobs)}
end

local NEAR_THE_HEAD = 100

-- How many messages precede this one. Nil if it is in the queue already, or far from the head.
local function messages_before(queue, sequence)
  for count = 0, NEAR_THE_HEAD do
    local text = call('LINDEX', P .. queue, int(-1 - count))
    if not text or sequence_of(text) > sequence then
      return count
    elseif sequence_of(text) == sequence then
      return nil
    end
  end
end

-- A worker took the message but cannot start the job now. It returns to its old position, since the
-- reaper relies on the order to find lost messages, including any that is left out here.
function ops.put_back(args)
  even_when_full()
  local id = args.id
  local job = job_of(id, 'queue')
  local sequence = job and job.queue and call('ZSCORE', P .. 'waiting:' .. job.queue, id)
  local count = sequence and messages_before(job.queue, tonumber(sequence))
  if not count then
    return
  end
  local earlier = {}
  for index = 1, count do
    earlier[index] = call('RPOP', P .. job.queue)
  end
  call('RPUSH', P .. job.queue, message(id, job.queue, int(tonumber(sequence))))
  for index = count, 1, -1 do
    call('RPUSH', P .. job.queue, earlier[index])
  end
end

-- This worker can never run the job. Requeue it after a delay, so that it blocks no other job.
function ops.decline(args)
  even_when_full()
  local id = args.id
  local job = job_of(id, 'queue', 'priority')
  if job and job.queue then
    send_later(id, job.priority, 250 * math.min(call('HINCRBY', job_key(id), 'declines', 1), 20))
  end
end
