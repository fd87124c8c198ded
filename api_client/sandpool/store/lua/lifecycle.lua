-- A job's states:  queued -> running -> one final status, which never changes.
-- A fault of ours, or a lapsed lease, leads from running back to queued.

local MAX_ATTEMPTS = 4
local BACK_OFF_MS = {1000, 3000, 9000}

local function events_key(id)
  return P .. 'events:' .. id
end

-- No reaper knows the owners, so their lists of ended jobs are trimmed here, and expire.
local function list_for_owner(owner, id, old, new, score)
  local key = status_key(new, owner)
  call('ZREM', status_key(old, owner), id)
  call('ZADD', key, int(score), id)
  if new ~= 'queued' and new ~= 'running' then
    call('ZREMRANGEBYSCORE', key, '-inf', int(now))
    call('PEXPIRE', key, int(math.max(call('PTTL', key), score - now)))
  end
end

local function set_status(id, old, new, score)
  local owner = call('HGET', job_key(id), 'owner')
  if owner then
    list_for_owner(owner, id, old, new, score)
  end
  call('ZREM', P .. 'status:' .. old, id)
  call('ZADD', P .. 'status:' .. new, int(score), id)
  call('HSET', job_key(id), 'status', new)
end

-- Redis gives a stream 4 KB of room to grow, twice what the rest of a finished job takes. A copy
-- has none. A Redis without COPY (before 6.2) just keeps the room.
local function shrink(stream)
  if redis.pcall('COPY', stream, P .. 'copy', 'REPLACE') == 1 then
    call('RENAME', P .. 'copy', stream)
  end
end

local function count_in_batch(id, status)
  local key = P .. 'batch:' .. id
  if call('EXISTS', key) == 0 then
    return  -- Evicted. An error here would stop every reaper at this job.
  end
  call('HINCRBY', key, 'count:' .. status, 1)
  local finished = call('HINCRBY', key, 'finished', 1)
  local batch = fields_of(key, 'total', 'ttl_ms', 'webhook', 'once')
  if finished < tonumber(batch.total) then
    return
  end
  call('HSET', key, 'finished_at', int(now))
  call('XADD', P .. 'batch-done:' .. id, '*', 'type', 'finished')
  if batch.webhook then
    announce(id, 'batch', key)
  end
  for _, name in ipairs({'batch:', 'batch-jobs:', 'batch-done:'}) do
    call('PEXPIRE', P .. name .. id, batch.ttl_ms)
  end
  if batch.once then
    call('PEXPIRE', P .. 'once:' .. batch.once, batch.ttl_ms)
  end
end

local function end_job(id, status, note)
  local key = job_key(id)
  local job = fields_of(key, 'status', 'ttl_ms', 'blobs', 'once', 'batch', 'webhook')
  local expiry = now + tonumber(job.ttl_ms)
  stop_waiting(id)
  call('ZREM', P .. 'deadlines', id)
  set_status(id, job.status, status, expiry)
  call('HSET', key, 'finished_at', int(now), 'message', note)
  call('XADD', events_key(id), '*', 'type', 'finished')
  shrink(events_key(id))
  unpin_blobs(job.blobs, expiry)
  unpin_blobs(table.concat(call('SMEMBERS', P .. 'job-blobs:' .. id), ' '), expiry)
  call('DEL', P .. 'job-blobs:' .. id)
  if job.webhook then
    announce(id, 'job', key)
  end
  if job.batch then
    count_in_batch(job.batch, status)
  end
  if job.once then
    call('PEXPIRE', P .. 'once:' .. job.once, job.ttl_ms)
  end
  call('PEXPIRE', key, job.ttl_ms)
  call('PEXPIRE', events_key(id), job.ttl_ms)
  local counter = P .. 'finishes:' .. int(math.floor(now / 60000))
  call('INCR', counter)
  call('PEXPIRE', counter, 120000)
  return expiry
end

-- Output can be large, and a reader takes what it misses from the result.
local function drop_output(id)
  for _, entry in ipairs(call('XRANGE', events_key(id), '-', '+')) do
    if entry[2][2] == 'output' then
      call('XDEL', events_key(id), entry[1])
      budget = budget - math.ceil(#entry[2][4] / 4096)
    end
  end
end

local function add_output(id, packed)
  call('XADD', events_key(id), '*', 'type', 'output', 'chunks', packed)
end

local function miss_deadline(id)
  end_job(id, 'cancelled', 'No worker started the job within its start_within_s.')
end

-- The running attempt came to nothing. Returns the job's new status.
local function end_attempt(id, cause, back_off)
  local job = job_of(id, 'attempts', 'cancel', 'submitted_at')
  local attempts = tonumber(job.attempts)
  call('HDEL', job_key(id), 'lease')
  drop_output(id)
  if job.cancel then
    end_job(id, 'cancelled', 'The job was cancelled.')
    return 'cancelled'
  end
  if attempts >= MAX_ATTEMPTS then
    end_job(id, 'failed', 'sandpool gave up after ' .. int(attempts) .. ' attempts. ' .. cause)
    return 'failed'
  end
  set_status(id, 'running', 'queued', tonumber(job.submitted_at))
  call('HSET', job_key(id), 'message', cause)
  call('XADD', events_key(id), '*', 'type', 'queued', 'attempt', job.attempts, 'message', cause)
  if back_off then
    send_later(id, 'retry', BACK_OFF_MS[attempts])
  else
    send(id, 'retry')
  end
  return 'queued'
end

local function held(id, lease)
  local job = job_of(id, 'lease', 'cancel')
  return job and job.status == 'running' and job.lease == lease and job
end

-- Returns the attempt's number and the time that the job waited, or nil if it is not to run.
function ops.claim()
  even_when_full()
  local id, lease, worker, task = arg(), arg(), arg(), arg()
  local job = job_of(id, 'queue', 'attempts', 'submitted_at')
  if held(id, lease) then  -- The first reply was lost, and the worker has renewed nothing since.
    call('ZADD', P .. 'status:running', int(now + LEASE_MS), id)
    return {tonumber(job.attempts), now - tonumber(job.submitted_at)}
  end
  if not job or not job.queue then
    return nil
  end
  if tonumber(call('ZSCORE', P .. 'deadlines', id) or now + 1) <= now then
    miss_deadline(id)
    return nil
  end
  stop_waiting(id)
  call('ZREM', P .. 'deadlines', id)
  set_status(id, 'queued', 'running', now + LEASE_MS)
  local attempt = call('HINCRBY', job_key(id), 'attempts', 1)
  call('HSET', job_key(id), 'lease', lease, 'worker', worker, 'task', task)
  call('HSETNX', job_key(id), 'started_at', int(now))
  call('XADD', events_key(id), '*', 'type', 'started', 'attempt', int(attempt))
  return {attempt, now - tonumber(job.submitted_at)}
end

-- Takes pairs of job and lease. Answers 'held', 'cancel' or 'lost' for each.
function ops.renew()
  even_when_full()
  local answers = {}
  while more_args() do
    local id = arg()
    local job = held(id, arg())
    if job then
      call('ZADD', P .. 'status:running', int(now + LEASE_MS), id)
    end
    answers[#answers + 1] = job and (job.cancel and 'cancel' or 'held') or 'lost'
  end
  return answers
end

-- A full Redis refuses this one: the result will carry the output anyway.
function ops.output()
  local id = arg()
  if held(id, arg()) then
    add_output(id, arg())
  end
end

-- A worker can take longer than its reservation lasts. No record may then name those blobs.
local function lost_its_blobs(id, digests)
  return missing_blob(digests)
    and end_attempt(id, 'Its files were collected before its result was stored.', false)
end

function ops.attach_blobs()
  even_when_full()
  local id, lease, digests = arg(), arg(), arg()
  if held(id, lease) and not lost_its_blobs(id, digests) then
    for digest in words(digests) do
      if call('SADD', P .. 'job-blobs:' .. id, digest) == 1 then
        pin_blobs(digest)
      end
    end
  end
end

-- Only the lease's holder can write the result. Returns whether this lease's result stands.
function ops.finish()
  even_when_full()
  local id, lease, status, note, result, blobs = arg(), arg(), arg(), arg(), arg(), arg()
  local keep_output, last_output = arg() == '1', arg()
  if not held(id, lease) then
    local job = job_of(id, 'lease')
    return job and job.lease == lease and 1 or 0
  end
  if lost_its_blobs(id, blobs) then
    return 0
  end
  if not keep_output then
    drop_output(id)
  elseif last_output ~= '' then
    add_output(id, last_output)
  end
  call('HSET', job_key(id), 'result', result)
  local expiry = end_job(id, status, note)
  for digest in words(blobs) do
    keep_blob(digest, expiry)
  end
  return 1
end

-- The holder gives the job back. Returns its new status, or nil if the lease was lost.
function ops.give_up()
  even_when_full()
  local id, lease, cause, back_off, needs_blobs = arg(), arg(), arg(), arg(), arg()
  if held(id, lease) then
    if needs_blobs == '1' then
      call('HSET', job_key(id), 'needs_blobs', 1)
    end
    return end_attempt(id, cause, back_off == '1')
  end
end

-- Takes job ids. Returns how many of them it came to, and how many of those had not ended.
function ops.cancel()
  even_when_full()
  local seen, count = 0, 0
  while more_args() and budget > 0 do
    local id = arg()
    seen = seen + 1
    local job = job_of(id) or {}
    if job.status == 'queued' then
      end_job(id, 'cancelled', 'The job was cancelled while it waited.')
      count = count + 1
    elseif job.status == 'running' then
      call('HSET', job_key(id), 'cancel', 1)
      count = count + 1
    end
  end
  return {seen, count}
end
