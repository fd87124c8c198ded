-- Tells a waiting job whose sessions hold the memory that it needs.

-- The worker could run the job, but for its sessions. That stands until it has fewer of them.
function ops.blame_sessions(args)
  even_when_full()
  local job = job_of(args.id)
  if job and job.status == 'queued' then
    call('HSET', job_key(args.id), 'crowded_on', args.worker, 'needs_mb', args.needs_mb,
      'crowded_by', int(call('SCARD', P .. 'sessions-of:' .. args.worker)))
  end
end

-- Returns the worker, the job's need, the caller, and the owner and spec of each session there.
-- A caller with an owner gets '' in place of every other owner.
function ops.blamed_sessions(args)
  local job = job_of(args.id, 'crowded_on', 'crowded_by', 'needs_mb')
  local ids = job and job.crowded_on and call('SMEMBERS', P .. 'sessions-of:' .. job.crowded_on)
  if not ids or #ids == 0 or #ids < tonumber(job.crowded_by) then
    return nil
  end
  local sessions = {}
  for _, id in ipairs(ids) do
    local session = fields_of(session_key(id), 'owner', 'spec')
    if session.spec then
      sessions[#sessions + 1] = {is_visible(session_key(id)) and session.owner or '', session.spec}
    end
  end
  return {job.crowded_on, tonumber(job.needs_mb), OWNER, sessions}
end
