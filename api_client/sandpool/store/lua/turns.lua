-- Whose turn it is. A lane is one tier and runtime, written "<tier>:<runtime>". In each lane, every
-- owner has a line of held jobs, which have no Celery message yet. release.lua gives them one.
--
-- The order is self-clocked fair queueing. A lane's clock is the time of its latest turn, and an
-- owner's next turn comes 1/weight after that. So an owner saves up no turns while it is away.

local RECHECK_MS = 500

-- What this operation has changed, for `release_jobs` to act on at its end: for each lane, how many
-- jobs have joined it, and for each owner that may have room, whether to unpark all of its lines.
local changed_lanes, changed_owners = {}, {}

local function touch_lane(lane, new_jobs)
  changed_lanes[lane] = (changed_lanes[lane] or 0) + (new_jobs or 0)
end

local function touch_owner(owner)
  changed_owners[owner] = changed_owners[owner] or false
end

local function line_key(lane, owner)
  return P .. 'line:' .. lane .. ':' .. owner
end

local function weight_of(owner)
  return tonumber(quota(owner, 'weight') or 1)
end

-- How many more jobs the owner's max_running allows.
local function room_to_run(owner)
  local most = quota(owner, 'max_running')
  return most and tonumber(most) - call('ZCARD', status_key('running', owner)) or math.huge
end

local function schedule_turn(lane, owner, after)
  local time = string.format('%.17g', tonumber(after) + 1 / weight_of(owner))
  call('ZADD', P .. 'turns:' .. lane, time, owner)
end

local function join_turns(lane, owner)
  if not call('ZSCORE', P .. 'turns:' .. lane, owner) then
    call('HSETNX', P .. 'lanes', lane, 0)
    schedule_turn(lane, owner, call('HGET', P .. 'lanes', lane))
  end
end

local function leave_turns(lane, owner)
  call('ZREM', P .. 'turns:' .. lane, owner)
  if call('EXISTS', P .. 'turns:' .. lane) == 0 then
    call('HDEL', P .. 'lanes', lane)
  end
end

-- A line that max_running holds is parked: it leaves the turns, so that it costs the others nothing.
local function park(lane, owner)
  leave_turns(lane, owner)
  call('SADD', P .. 'parked:' .. owner, lane)
  call('ZADD', P .. 'parked', int(now + RECHECK_MS), owner)
end

local function unpark(lane, owner)
  if call('SREM', P .. 'parked:' .. owner, lane) == 1
    and call('EXISTS', P .. 'parked:' .. owner) == 0 then
    call('ZREM', P .. 'parked', owner)
  end
end

local function join_line(lane, owner, id, place)
  call('ZADD', line_key(lane, owner), int(place), id)
  if call('SISMEMBER', P .. 'parked:' .. owner, lane) == 0 then
    join_turns(lane, owner)
  end
end

local function leave_line(lane, owner, id)
  call('ZREM', line_key(lane, owner), id)
  if call('EXISTS', line_key(lane, owner)) == 0 then
    leave_turns(lane, owner)
    unpark(lane, owner)
  end
end

-- The first job in the line, and its place.
local function head_of_line(lane, owner)
  local head = call('ZRANGE', line_key(lane, owner), 0, 0, 'WITHSCORES')
  return head[1], tonumber(head[2])
end

-- Uses up the owner's turn, which was due at `time`. Returns the job that leaves the line.
local function take_turn(lane, owner, time)
  local id, place = head_of_line(lane, owner)
  call('HSET', P .. 'lanes', lane, time)
  schedule_turn(lane, owner, time)
  leave_line(lane, owner, id or '')  -- There is none if the line was evicted.
  return id, place
end
