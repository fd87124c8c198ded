-- Indexes of jobs by submission and of owners by load, and the count that shows when an earlier
-- release, which keeps neither, has been at work.

local function submissions_key(owner)
  return P .. 'submissions' .. (owner == '' and '' or ':' .. owner)
end

-- Also in models/job_filter.py.
local function submission_entry(id, submitted_at)
  return string.format('%013.0f_', tonumber(submitted_at)) .. id
end

local function add_submission(id, owner, submitted_at)
  call('ZADD', submissions_key(''), 0, submission_entry(id, submitted_at))
  if owner ~= '' then
    call('ZADD', submissions_key(owner), 0, submission_entry(id, submitted_at))
  end
end

-- `submitted_at` is empty for what is not a job.
local function remove_submission(id, owner, submitted_at)
  if submitted_at ~= '' then
    call('ZREM', submissions_key(''), submission_entry(id, submitted_at))
    call('ZREM', submissions_key(owner), submission_entry(id, submitted_at))
  end
end

-- Ranks an owner by its unfinished jobs. Returns how many are running, and how many queued.
local function rank_owner(owner)
  local running = call('ZCARD', status_key('running', owner))
  local queued = call('ZCARD', status_key('queued', owner))
  if running + queued == 0 then
    call('ZREM', P .. 'busy', owner)
  else
    call('ZADD', P .. 'busy', int(running + queued), owner)
  end
  return running, queued
end

-- Every release takes its sequence numbers from `stamp`, but only this one counts those it took.
local function next_sequence()
  call('HINCRBY', P .. 'own-stamps', 'taken', 1)
  return call('INCR', P .. 'stamp')
end

local function foreign_stamps()
  return tonumber(call('GET', P .. 'stamp') or 0)
    - tonumber(call('HGET', P .. 'own-stamps', 'taken') or 0)
end
