-- A job with cases can make way between two of them: it saves its progress, goes back to the queue,
-- and resumes in the same attempt. No event is written, so readers see one unbroken run.

-- Keeps the finished cases. `progress` is also the job's result if it is cancelled while it waits.
function ops.save_progress(args)
  even_when_full()
  local id, blob = args.id, args.blob
  if not held(id, args.lease) or lost_its_blobs(id, blob) then
    return
  end
  local key, attached = job_key(id), P .. 'job-blobs:' .. id
  local replaced = call('HGET', key, 'progress_blob') or ''
  pin_in_set(attached, blob)
  if replaced ~= blob and call('SREM', attached, replaced) == 1 then
    unpin_blobs(replaced, now)
  end
  call('HSET', key, 'progress', args.progress, 'progress_blob', blob,
    'progress_cpu_ms', args.cpu_ms)
  if blob ~= '' then
    call('HSET', key, 'needs_blobs', 1)
  end
end

-- Returns 'cancelled' if that was asked for meanwhile, or else nothing.
function ops.make_way(args)
  even_when_full()
  local id = args.id
  if not held(id, args.lease) then
    return
  end
  local job = job_of(id, 'attempts', 'cancel', 'submitted_at')
  if job.cancel then
    return end_attempt(id, args.cause, false)
  end
  if args.last_output ~= '' then
    add_output(id, args.last_output)
  end
  call('HDEL', job_key(id), 'lease')
  call('HSET', job_key(id), 'made_way', job.attempts, 'message', args.cause)
  set_status(id, 'running', 'queued', tonumber(job.submitted_at))
  send_first(id)
end

function ops.is_awaited(args)
  return held(args.id, args.lease) and another_owner_is_due(args.id) and 1 or 0
end
