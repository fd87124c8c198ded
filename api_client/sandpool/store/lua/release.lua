-- Releases held jobs to Celery's queues, in their owners' turns. A queue is kept about as deep as
-- the fleet has slots: enough that no slot waits, and a newcomer has only one round ahead of it.

-- The most jobs that one operation looks at or moves in a lane, beyond those that it submits.
local MOST_MOVED = 200

local depth_of
do
  local FRESH_MS = 1000
  -- A worker that knows nothing of held jobs releases none as it claims, so it needs a supply.
  local JOBS_PER_OLD_SLOT = 8

  -- How many messages each runtime's ready workers need. -1 means all: none of them can release.
  local function count_slots(names)
    local slots, releases = {}, {}
    for _, name in ipairs(names) do
      local info = call('HGET', P .. 'worker-info', name) or ''
      local count = tonumber(string.match(info, '"slots":(%d+)'))
      if count and string.find(info, '"state":"ready"', 1, true) then
        local is_current = string.find(info, '"job_format":', 1, true)
        for runtime in string.gmatch(string.match(info, '"runtimes":(%b[])') or '', '"(.-)"') do
          slots[runtime] = (slots[runtime] or 0) + count * (is_current and 1 or JOBS_PER_OLD_SLOT)
          releases[runtime] = releases[runtime] or is_current
        end
      end
    end
    call('DEL', P .. 'slots')
    call('HSET', P .. 'slots', ':at', int(now))
    for runtime, count in pairs(slots) do
      call('HSET', P .. 'slots', runtime, int(releases[runtime] and count or -1))
    end
  end

  local function slots_for(runtime)
    if math.abs(now - tonumber(call('HGET', P .. 'slots', ':at') or 0)) >= FRESH_MS then
      local names = call('ZRANGE', P .. 'workers', 0, -1)
      if #names == 0 then
        return 0
      end
      count_slots(names)
    end
    return tonumber(call('HGET', P .. 'slots', runtime) or 0)
  end

  -- How many messages the lane should have, and whether a worker is ready for them. A tier's lanes
  -- take turns for the same slots, so they share one round. One message makes a worker build.
  function depth_of(lane)
    local tier, runtime = string.match(lane, '(.-:)(.*)')
    local slots, sharing = slots_for(runtime), 1
    for _, other in ipairs(slots > 1 and call('HKEYS', P .. 'lanes') or {}) do
      if other ~= lane and string.sub(other, 1, #tier) == tier then
        sharing = sharing + 1
      end
    end
    return slots < 0 and math.huge or math.max(1, math.ceil(slots / sharing)), slots ~= 0
  end
end

-- The lane's released jobs, each with its id, owner, queue and sequence number. The latest is first.
local function released_jobs(lane, most)
  local jobs = {}
  for _, queue in ipairs(queues_of(lane)) do
    local page = call('ZREVRANGEBYSCORE', P .. 'waiting:' .. queue, '+inf', 0, 'WITHSCORES',
      'LIMIT', 0, int(most))
    for at = 1, #page, 2 do
      jobs[#jobs + 1] = {id = page[at], queue = queue, sequence = tonumber(page[at + 1]),
        owner = call('HGET', job_key(page[at]), 'owner') or ''}
    end
  end
  table.sort(jobs, function(one, other) return one.sequence > other.sequence end)
  return jobs
end

-- How many of the lane's released jobs each owner has.
local function released_by_owner(lane)
  local counts = setmetatable({}, {__index = function() return 0 end})
  for _, job in ipairs(released_jobs(lane, MOST_MOVED)) do
    counts[job.owner] = counts[job.owner] + 1
  end
  return counts
end

local release_jobs, recheck_parked
do
  -- Neither a lost message nor one whose job has gone counts, so neither holds up the lane.
  local function count_messages(lane)
    local count = 0
    for _, queue in ipairs(queues_of(lane)) do
      local length = call('LLEN', P .. queue)
      if length > 0 then
        count = count + math.min(length, call('ZCOUNT', P .. 'waiting:' .. queue, 0, '+inf'))
      end
    end
    return count
  end

  -- Returns false if the job is no longer held here: an older release leaves its lines behind.
  local function release(lane, owner, id, place)
    local job = fields_of(job_key(id), 'v', 'queue')
    if not job.v then
      forget_evicted(id, lane, owner)
    elseif job.queue and lane_of(job.queue) == lane and is_held(id, job.queue) then
      push(id, job.queue, place)
      return true
    end
    return false
  end

  -- Only this lane's released jobs count against max_running. Another lane may have no worker, and
  -- its jobs would hold the quota for ever. `ops.claim` has the last word.
  local function top_up(lane, wanted, steps)
    local released
    while wanted > 0 and steps > 0 do
      local owner, time = unpack(call('ZRANGE', P .. 'turns:' .. lane, 0, 0, 'WITHSCORES'))
      if not owner then
        return
      end
      local room = room_to_run(owner)
      released = released or room < math.huge and released_by_owner(lane)
      if released and released[owner] >= room then
        park(lane, owner)
      else
        local id, place = take_turn(lane, owner, time)
        if id and release(lane, owner, id, place) then
          wanted = wanted - 1
          if released then
            released[owner] = released[owner] + 1
          end
        end
      end
      steps = steps - 1
    end
  end

  -- A queue is too deep after the fleet has shrunk, or an older producer has written to it.
  local function balance(lane, new_jobs)
    local excess = count_messages(lane) - depth_of(lane)
    if excess <= 0 then
      return top_up(lane, -excess, MOST_MOVED + new_jobs)
    end
    local count = math.min(excess, MOST_MOVED)
    for index, job in ipairs(released_jobs(lane, count)) do
      if index <= count then
        take_back(job.id, job.queue)
      end
    end
  end

  -- Unparks as many of the owner's lines as it may start jobs, the most urgent and oldest first, so
  -- that they do not race for one place. With `all`, unparks every line that has room.
  local function wake(owner, all)
    local lanes, order = call('SMEMBERS', P .. 'parked:' .. owner), {}
    local room = #lanes > 0 and room_to_run(owner) or 0
    if room <= 0 then
      return
    end
    for _, lane in ipairs(lanes) do
      order[lane] = TIER_RANK[string.match(lane, '[^:]*')] * HELD
        + (select(2, head_of_line(lane, owner)) or 0)
    end
    table.sort(lanes, function(one, other) return order[one] < order[other] end)
    local left = all and #lanes or room
    for _, lane in ipairs(lanes) do
      if left > 0 and (room == math.huge or released_by_owner(lane)[owner] < room) then
        unpark(lane, owner)
        join_turns(lane, owner)
        touch_lane(lane)
        left = left - (select(2, depth_of(lane)) and 1 or 0)
      end
    end
  end

  -- For the reaper. It finds the room that no operation of this release has announced: a changed
  -- default, a job that an older worker ended, or one whose record was evicted as it ran.
  function recheck_parked()
    for _, owner in ipairs(due('parked', 50)) do
      local running = status_key('running', owner)
      for _, id in ipairs(call('ZRANGE', running, 0, 19)) do
        if call('EXISTS', job_key(id)) == 0 then
          call('ZREM', running, id)
        end
      end
      if call('EXISTS', P .. 'parked:' .. owner) == 1 then
        call('ZADD', P .. 'parked', int(now + RECHECK_MS), owner)
        wake(owner, true)
      else
        call('ZREM', P .. 'parked', owner)
      end
    end
  end

  -- Runs after every operation, so that one which ends many jobs releases none of them on its way.
  function release_jobs(reply)
    for owner, all in pairs(changed_owners) do
      if owner ~= '' then
        rank_owner(owner)
        wake(owner, all)
      end
    end
    for lane, new_jobs in pairs(changed_lanes) do
      balance(lane, new_jobs)
    end
    return reply
  end
end

-- Lets the owner's held jobs use a raised max_running at once.
local function quotas_changed(owner)
  changed_owners[owner] = true
end

-- Whether a running job should give its slot to another owner. That owner has a job of this
-- priority or above that the same worker could run, and runs nothing, or less than its share.
local function another_owner_is_due(id)
  local ABOUT_TO_START_MS, MOST_SEEN = 500, 8
  local DECLINE_HOLDS_MS = 30 * 1000  -- Its cause may pass, such as sessions that held the memory.
  local job = fields_of(job_key(id), 'owner', 'priority', 'runtime', 'worker')
  local own = job.owner or ''

  local function running(owner)
    if owner ~= '' then
      return call('ZCARD', status_key('running', owner))
    end
    local count = 0  -- The unscoped client's jobs have no index of their own.
    for _, each in ipairs(call('ZRANGE', P .. 'status:running', 0, MOST_MOVED - 1)) do
      count = count + 1 - call('HEXISTS', job_key(each), 'owner')
    end
    return count
  end

  local verdicts = {[own] = false}
  local function is_due(owner, waiting_id)
    if verdicts[owner] == nil then
      local count = running(owner)
      verdicts[owner] = room_to_run(owner) > 0
        and (count == 0 or count / weight_of(owner) < (running(own) - 1) / weight_of(own))
    end
    if not verdicts[owner] then
      return false
    end
    local declined = 'declined:' .. (job.worker or '')
    local waiting = fields_of(job_key(waiting_id or ''), 'queue', 'submitted_at', declined)
    return waiting.queue and now - tonumber(waiting[declined] or 0) >= DECLINE_HOLDS_MS
      and now - tonumber(waiting.submitted_at) >= ABOUT_TO_START_MS
  end

  local function has_due_owner(lane)
    for _, owner in ipairs(call('ZRANGE', P .. 'turns:' .. lane, 0, MOST_SEEN - 1)) do
      if is_due(owner, (head_of_line(lane, owner))) then
        return true
      end
    end
    for _, released in ipairs(released_jobs(lane, MOST_MOVED)) do
      if is_due(released.owner, released.id) then
        return true
      end
    end
    return false
  end

  local info = call('HGET', P .. 'worker-info', job.worker or '') or ''
  local runtimes = string.match(info, '"runtimes":(%b[])') or '"' .. job.runtime .. '"'
  for _, queue in ipairs(call('SMEMBERS', P .. 'queues')) do
    local tier, runtime = string.match(lane_of(queue), '(.-):(.*)')
    if (TIER_RANK[tier] or math.huge) <= TIER_RANK[job.priority]
      and string.find(runtimes, '"' .. runtime .. '"', 1, true)
      and has_due_owner(lane_of(queue)) then
      return true
    end
  end
  return false
end

-- Queues a job that has given up its slot, ahead of its owner's other jobs. The owner goes behind
-- all who wait, or one of its own jobs would take that slot.
local function send_first(id)
  local job = fields_of(job_key(id), 'v', 'owner', 'priority', 'runtime')
  local owner, lane = job.owner or '', job.priority .. ':' .. job.runtime
  stop_waiting(id)
  for _, released in ipairs(released_jobs(lane, MOST_MOVED)) do
    if released.owner == owner then
      take_back(released.id, released.queue)
    end
  end
  local _, first = head_of_line(lane, owner)
  hold(id, 'queue:' .. job.v .. ':' .. lane, owner, first and first - 1 or next_sequence())
  local last, time = unpack(call('ZRANGE', P .. 'turns:' .. lane, -1, -1, 'WITHSCORES'))
  if last ~= owner and call('ZSCORE', P .. 'turns:' .. lane, owner) then
    schedule_turn(lane, owner, time)
  end
end
