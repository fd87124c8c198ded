-- The queues in which jobs wait. A waiting job is held in its owner's line, or else released: it
-- has a message in Celery's list. A message is written in the same step as its job's record.

-- A held job's score in `waiting:<queue>` is its place less this. So it is below any message's, and
-- an older release still counts it, can cancel it, and resends it if no newer worker is left.
local HELD = 2 ^ 50
local TIER_RANK = {retry = 1, high = 2, normal = 3, low = 4}
local NEAR_THE_HEAD = 100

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

-- A released job with a lower sequence number than this has no message in the queue.
local function oldest_sequence(queue)
  local oldest = call('LINDEX', P .. queue, -1)
  if not oldest then
    return tonumber(call('GET', P .. 'stamp') or 0) + 1
  end
  return sequence_of(oldest)
end

local function lane_of(queue)
  return string.match(queue, '^queue:%d+:(.*)')
end

-- A lane has a queue for each format. Sequence numbers order jobs across them.
local function queues_of(lane)
  local queues = {}
  for version = 1, JOB_FORMAT do
    queues[version] = 'queue:' .. int(version) .. ':' .. lane
  end
  return queues
end

local function score_of(id, queue)
  return tonumber(call('ZSCORE', P .. 'waiting:' .. queue, id) or 0)
end

local function is_held(id, queue)
  return score_of(id, queue) < 0
end

-- How many messages precede this sequence number, and its own message if it has one. Nil if that
-- is far from the head.
local function find_message(queue, sequence)
  for count = 0, NEAR_THE_HEAD do
    local text = call('LINDEX', P .. queue, int(-1 - count))
    if not text or sequence_of(text) >= sequence then
      return count, text and sequence_of(text) == sequence and text
    end
  end
end

-- A message that is far from both ends stays, and the worker that takes it skips it.
local function remove_message(queue, sequence)
  local latest = call('LINDEX', P .. queue, 0)
  if latest and sequence_of(latest) == sequence then
    call('LPOP', P .. queue)
  elseif latest then
    local _, text = find_message(queue, sequence)
    if text then
      call('LREM', P .. queue, -1, text)
    end
  end
end

local function leave_queue(id, queue)
  call('ZREM', P .. 'waiting:' .. queue, id)
  if call('EXISTS', P .. 'waiting:' .. queue) == 0 then
    call('DEL', P .. queue)  -- Any messages left are those of cancelled jobs.
    call('SREM', P .. 'queues', queue)
    call('HDEL', P .. 'suspects', queue)
  end
end

local function forget_evicted(id, lane, owner)
  for _, queue in ipairs(queues_of(lane)) do
    leave_queue(id, queue)
  end
  call('ZREM', P .. 'status:queued', id)
  call('ZREM', status_key('queued', owner), id)
end

local function stop_waiting(id)
  local job = fields_of(job_key(id), 'queue', 'owner')
  if job.queue then
    local lane, owner, score = lane_of(job.queue), job.owner or '', score_of(id, job.queue)
    if score < 0 then
      leave_line(lane, owner, id)
    else
      remove_message(job.queue, score)
      touch_lane(lane)
      touch_owner(owner)
    end
    call('HDEL', job_key(id), 'queue', 'place')
    leave_queue(id, job.queue)
  end
  call('ZREM', P .. 'delayed', id)
end

local function hold(id, queue, owner, place)
  call('HSET', job_key(id), 'queue', queue)
  call('ZADD', P .. 'waiting:' .. queue, int(place - HELD), id)
  call('SADD', P .. 'queues', queue)
  join_line(lane_of(queue), owner, id, place)
  touch_lane(lane_of(queue), 1)
end

-- Gives a held job its message. It keeps its place in the line, in case it is taken back.
local function push(id, queue, place)
  local sequence = int(next_sequence())
  call('HSET', job_key(id), 'place', int(place))
  call('ZADD', P .. 'waiting:' .. queue, sequence, id)
  call('LPUSH', P .. queue, message(id, queue, sequence))
end

-- Holds a released job again. One that an older producer queued has its sequence number for a place.
local function take_back(id, queue)
  local job, sequence = fields_of(job_key(id), 'v', 'owner', 'place'), score_of(id, queue)
  if sequence < 0 then
    return
  end
  remove_message(queue, sequence)
  if job.v then
    hold(id, queue, job.owner or '', tonumber(job.place or sequence))
  else
    forget_evicted(id, lane_of(queue), '')
  end
end

-- The format is part of a queue's name, so a worker never meets a job that it cannot read.
local function send(id, tier)
  stop_waiting(id)
  local job = fields_of(job_key(id), 'v', 'runtime', 'owner')
  hold(id, 'queue:' .. job.v .. ':' .. tier .. ':' .. job.runtime, job.owner or '', next_sequence())
end

local function send_later(id, tier, delay_ms)
  stop_waiting(id)
  call('HSET', job_key(id), 'next_tier', tier)
  call('ZADD', P .. 'delayed', int(now + delay_ms), id)
end

-- Describes a waiting job to the worker that has taken its message. See `QueuedJob` in leases.py.
function ops.peek(args)
  local id = args.id
  local job = job_of(id, 'queue', 'priority', 'spec', 'needs_blobs')
  if not job or not job.queue then
    return nil
  end
  local ahead, least = '', score_of(id, job.queue)
  for _, sibling in ipairs(queues_of(lane_of(job.queue))) do
    local sequence = sibling ~= job.queue and oldest_sequence(sibling)
    if sequence and sequence < least then
      ahead, least = sibling, sequence
    end
  end
  local needs_blobs = job.needs_blobs and 1 or call('HEXISTS', job_key(id), 'blobs')
  return {'queue', job.queue, 'priority', job.priority, 'v', job.v, 'spec', job.spec or '',
    'queue_ahead', ahead, 'needs_blobs', int(needs_blobs)}
end

-- A worker took the message but cannot start the job now. It returns to its old position, since the
-- reaper relies on the order to find lost messages, including any that is left out here.
function ops.put_back(args)
  even_when_full()
  local id = args.id
  local job = job_of(id, 'queue')
  local sequence = job and job.queue and score_of(id, job.queue) or 0
  if sequence <= 0 then
    return
  end
  local count, is_there = find_message(job.queue, sequence)
  if not count or is_there then
    return
  end
  local earlier = {}
  for index = 1, count do
    earlier[index] = call('RPOP', P .. job.queue)
  end
  call('RPUSH', P .. job.queue, message(id, job.queue, int(sequence)))
  for index = count, 1, -1 do
    call('RPUSH', P .. job.queue, earlier[index])
  end
end

-- This worker cannot run the job. Requeue it after a delay, so that it blocks no other job.
function ops.decline(args)
  even_when_full()
  local id = args.id
  local job = job_of(id, 'queue', 'priority')
  if job and job.queue then
    call('HSET', job_key(id), 'declined:' .. args.worker, int(now))
    send_later(id, job.priority, 250 * math.min(call('HINCRBY', job_key(id), 'declines', 1), 20))
  end
end
