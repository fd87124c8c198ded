-- Read-only operations on jobs and batches.

function ops.read_jobs(args)
  local rows = {}
  for index, id in ipairs(args.ids) do
    rows[index] = call('HMGET', visible(job_key(id)), unpack(args.fields))
  end
  return rows
end

-- Returns the job's fields and, unless it has ended, the id of its last event.
function ops.poll(args)
  local id = args.id
  local last = call('HEXISTS', job_key(id), 'finished_at') == 0
    and call('XREVRANGE', events_key(id), '+', '-', 'COUNT', 1)[1]
  return {call('HMGET', visible(job_key(id)), unpack(args.fields)), last and last[1] or '0-0'}
end

-- How many of the lane's jobs are ahead of this one, and how many of those are its owner's.
local function jobs_ahead(id, queue, owner)
  local lane, score = lane_of(queue), score_of(id, queue)
  local before = score < 0 and math.huge or score
  local own = call('ZRANK', line_key(lane, owner), id) or 0
  local all = own
  for _, each in ipairs(queues_of(lane)) do
    all = all + call('ZCOUNT', P .. 'waiting:' .. each, 0, score < 0 and '+inf' or '(' .. int(score))
  end
  for _, job in ipairs(released_jobs(lane, MOST_MOVED)) do
    own = own + (job.owner == owner and job.sequence < before and 1 or 0)
  end
  return all, own
end

-- See `Position` in jobs.py.
function ops.position(args)
  local id = args.id
  local job = fields_of(job_key(id), 'queue', 'owner')
  local owner, resume = job.owner or '', call('ZSCORE', P .. 'delayed', id)
  local ahead, own_ahead, others = 0, 0, 0
  if job.queue then
    local turns = P .. 'turns:' .. lane_of(job.queue)
    ahead, own_ahead = jobs_ahead(id, job.queue, owner)
    if is_held(id, job.queue) then
      others = call('ZCARD', turns) - (call('ZSCORE', turns, owner) and 1 or 0)
    end
  end
  return {
    'ahead', ahead, 'own_ahead', own_ahead, 'other_owners', others,
    'delay_ms', resume and math.max(1, tonumber(resume) - now) or 0,
    'used_up_max_running', room_to_run(owner) <= 0 and tonumber(quota(owner, 'max_running')),
  }
end

function ops.read_batch(args)
  return call('HGETALL', visible(P .. 'batch:' .. args.id))
end

function ops.batch_jobs(args)
  local id = args.id
  return is_visible(P .. 'batch:' .. id) and call('LRANGE', P .. 'batch-jobs:' .. id, 0, -1) or {}
end
