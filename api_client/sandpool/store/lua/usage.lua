-- Usage by owner and UTC day. Each amount is added in the step that changes its job's or session's
-- state, so a repeated operation adds nothing. Clients without an owner count as the owner ''.

local DAY_MS = 86400 * 1000
local usage = {KEPT_DAYS = 400, today = math.floor(now / DAY_MS)}  -- Also in store/usage.py.
usage.first_day = usage.today - usage.KEPT_DAYS + 1

function usage.key(owner, day)
  return P .. 'usage:' .. int(day) .. ':' .. owner
end

-- The key of a day's record, which is made if need be.
function usage.open(owner, day)
  local key, index = usage.key(owner, day), P .. 'usage-owners:' .. int(day)
  if call('HSETNX', key, 'v', int(FORMAT)) == 1 then
    local left_ms = int((day + usage.KEPT_DAYS) * DAY_MS - now)
    call('ZADD', index, 0, owner)
    call('PEXPIRE', key, left_ms)
    call('PEXPIRE', index, left_ms)
  end
  return key
end

function usage.add(owner, day, name, amount)
  if amount > 0 and day >= usage.first_day then
    call('HINCRBY', usage.open(owner, day), name, int(amount))
  end
end

-- Adds a session's time since it was last counted, split at each midnight. The first call starts
-- its clock.
function usage.count_session(key)
  local session = fields_of(key, 'owner', 'counted_at')
  local since = tonumber(session.counted_at or now)
  for day = math.max(math.floor(since / DAY_MS), usage.first_day), usage.today do
    local spent_ms = math.min(now, (day + 1) * DAY_MS) - math.max(since, day * DAY_MS)
    usage.add(current_owner(session.owner or ''), day, 'session_ms', spent_ms)
  end
  call('HSET', key, 'counted_at', int(math.max(since, now)))
end

function usage.stored_bytes(owner)
  return tonumber(call('HGET', P .. 'stored-bytes', owner) or 0)
end

-- Changes an owner's stored bytes. Days that passed without a change get the earlier amount.
function usage.add_stored(owner, bytes)
  local before = usage.stored_bytes(owner)
  local after = math.max(0, before + bytes)
  local due_ms = tonumber(call('ZSCORE', P .. 'storing', owner) or now + DAY_MS)
  for day = math.max(math.floor(due_ms / DAY_MS), usage.first_day), usage.today do
    call('HSET', usage.open(owner, day), 'stored_bytes', int(before),
      'peak_stored_bytes', int(before))
  end
  local key = usage.open(owner, usage.today)
  local peak = math.max(after, tonumber(call('HGET', key, 'peak_stored_bytes') or 0))
  call('HSET', key, 'stored_bytes', int(after), 'peak_stored_bytes', int(peak))
  if after == 0 then
    call('HDEL', P .. 'stored-bytes', owner)
    call('ZREM', P .. 'storing', owner)
  else
    call('HSET', P .. 'stored-bytes', owner, int(after))
    call('ZADD', P .. 'storing', int((usage.today + 1) * DAY_MS), owner)
  end
end

-- After midnight, begins the new day's record of each owner that has stored bytes.
function usage.carry_over()
  for _, owner in ipairs(due('storing', 500)) do
    if budget > 0 then
      budget = budget - 10
      usage.add_stored(owner, 0)
    end
  end
end

function usage.forget(owner)
  for day = usage.first_day, usage.today do
    if call('DEL', usage.key(owner, day)) == 1 then
      call('ZREM', P .. 'usage-owners:' .. int(day), owner)
    end
  end
end

-- Adds one owner's days to another's. Call it after `storage.move`, which has moved today's bytes.
function usage.move(old, new)
  for day = usage.first_day, usage.today do
    local fields = call('HGETALL', usage.key(old, day))
    for index = 1, #fields, 2 do
      local name = fields[index]
      if name ~= 'v' and not (day == usage.today and string.find(name, 'stored_bytes')) then
        usage.add(new, day, name, tonumber(fields[index + 1]))
      end
    end
  end
  usage.forget(old)
end

-- Returns one owner's record for each of the days.
function ops.usage_of(args)
  local owner, records = OWNER == '' and current_owner(args.owner) or OWNER, {}
  for index, day in ipairs(args.days) do
    records[index] = call('HGETALL', usage.key(owner, tonumber(day)))
  end
  return records
end

-- Returns a page of one day's owners, each with its record. `start` is a bound of ZRANGEBYLEX.
function ops.usage_on(args)
  local index, rows = P .. 'usage-owners:' .. args.day, {}
  for _, owner in ipairs(call('ZRANGEBYLEX', index, args.start, '+', 'LIMIT', 0, args.count)) do
    if OWNER == '' or owner == OWNER then
      rows[#rows + 1] = {owner, call('HGETALL', usage.key(owner, tonumber(args.day)))}
    end
  end
  return rows
end
