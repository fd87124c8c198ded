-- The reaper recovers stuck jobs and acts on timers. Every worker runs it. It finds and requeues a
-- job in one step, so two reapers never both send it.

local OUTAGE_MS = 3000
local LOST_AFTER_MS = 3000
local MOST = 500

-- Leases cannot be renewed while Redis is down, frozen or cut off. All three show as a gap between
-- reapers' calls, after which workers get a grace period of one lease. Returns whether it is over.
local function settled()
  local reaper = fields_of(P .. 'reaper', 'last', 'settled_at')
  local gap = now - tonumber(reaper.last or 0)
  if gap > OUTAGE_MS or gap < -OUTAGE_MS then
    reaper.settled_at = now + LEASE_MS
  end
  call('HSET', P .. 'reaper', 'last', int(now), 'settled_at', int(tonumber(reaper.settled_at)))
  return now >= tonumber(reaper.settled_at)
end

-- A released job that is older than its queue's oldest message has no message. A worker may be about
-- to claim it, so it counts as lost only if it still waits a while later. Takes and returns the
-- suspicion: a time, and the oldest sequence number at that time.
local function resend_lost(queue, suspicion, lost)
  local waiting, bound = P .. 'waiting:' .. queue, oldest_sequence(queue)
  local since, old_bound = string.match(suspicion, '(%d+) ([1-9]%d*)$')
  if since then
    local below = '(' .. int(math.min(bound, tonumber(old_bound)))
    local is_due = now - tonumber(since) >= LOST_AFTER_MS
    local ids = is_due and call('ZRANGEBYSCORE', waiting, 0, below, 'LIMIT', 0, MOST) or {}
    for _, id in ipairs(ids) do
      if job_of(id) then
        send(id, 'retry')
        lost[#lost + 1] = id
      elseif call('EXISTS', job_key(id)) == 0 then
        forget_evicted(id, lane_of(queue), '')
      end
    end
    if not is_due or #ids == MOST then
      return since .. ' ' .. old_bound
    end
  end
  return call('ZCOUNT', waiting, 0, '(' .. int(bound)) > 0 and int(now) .. ' ' .. int(bound) or nil
end

-- To an older release's reaper, every held job looks lost. A fresh suspicion in front of the real
-- one keeps it waiting. Once no reaper renews that, it resends the held jobs, so none is stranded.
local function watch_queue(queue, lost)
  local suspicion = resend_lost(queue, call('HGET', P .. 'suspects', queue) or '', lost)
  if call('ZCOUNT', P .. 'waiting:' .. queue, '-inf', '(0') > 0 then
    suspicion = int(now) .. ' 0' .. (suspicion and ', ' .. suspicion or '')
  end
  if suspicion then
    call('HSET', P .. 'suspects', queue, suspicion)
  else
    call('HDEL', P .. 'suspects', queue)
  end
  touch_lane(lane_of(queue))
end

local function each_due(key, act)
  for _, id in ipairs(due_records(key, 'job', MOST)) do
    act(id, job_of(id, 'next_tier', 'worker', 'task', 'runtime', 'owner'))
    if budget <= 0 then
      return
    end
  end
end

-- See `ReapResult` in leases.py.
function ops.reap(args)
  even_when_full()
  local is_settled, expired, lost = settled(), {}, {}
  if is_settled then
    each_due('status:running', function(id, job)
      local status = end_attempt(id, 'Worker ' .. job.worker .. ' stopped answering.', false)
      expired[#expired + 1] = {'job_id', id, 'task_id', job.task, 'runtime', job.runtime,
        'owner', job.owner or '', 'status', status}
    end)
    for _, name in ipairs(due('workers', MOST)) do
      ops.leave({name = name})
    end
  end
  each_due('delayed', function(id, job) send(id, job.next_tier) end)
  each_due('deadlines', miss_deadline)
  for _, id in ipairs(due_records('files', 'file', MOST)) do
    drop_file(id)
  end
  for _, queue in ipairs(call('SMEMBERS', P .. 'queues')) do
    if tonumber(string.match(queue, '^queue:(%d+)')) <= JOB_FORMAT then
      watch_queue(queue, lost)
    end
  end
  for _, lane in ipairs(call('HKEYS', P .. 'lanes')) do
    touch_lane(lane)  -- Its queue may be gone, if an older release ended the jobs.
  end
  recheck_parked()
  storage.review_due(now)
  usage.carry_over()
  for _, status in ipairs(args.final_statuses) do
    call('ZREMRANGEBYSCORE', P .. 'status:' .. status, '-inf', int(now))
  end
  return {is_settled and 1 or 0, expired, lost}
end
