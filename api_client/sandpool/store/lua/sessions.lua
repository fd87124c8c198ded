-- Sessions. A call travels on its worker's own stream, which that worker reads once and in order,
-- so no call is lost with a reply and none is run twice. Its answer comes on events:<call id>.

local ANSWER_KEPT_MS = 600 * 1000
local INPUT_KEPT_MS = 24 * 3600 * 1000

local function session_key(id)
  return P .. 'session:' .. id
end

local function end_session(id, reason)
  local session = fields_of(visible(session_key(id)), 'worker', 'reason', 'ttl_ms', 'owner')
  if not session.worker or session.reason then
    return
  end
  call('SREM', P .. 'sessions-of:' .. session.worker, id)
  if session.owner then
    call('SREM', P .. 'sessions:' .. session.owner, id)
  end
  call('HSET', session_key(id), 'reason', reason)
  call('PEXPIRE', session_key(id), session.ttl_ms)
  for call_id in words(call('HGET', session_key(id), 'waiting')) do
    call('XADD', events_key(call_id), '*', 'type', 'lost')
    end_reservation(call_id)
    call('PEXPIRE', events_key(call_id), ANSWER_KEPT_MS)
  end
end

local function end_sessions_of(worker, reason)
  for _, id in ipairs(call('SMEMBERS', P .. 'sessions-of:' .. worker)) do
    end_session(id, reason)
  end
  call('DEL', P .. 'sessions-of:' .. worker, P .. 'calls:' .. worker)
  call('SREM', P .. 'session-workers', worker)
end

function ops.create_session()
  local id, worker, runtime, spec, ttl_ms, metadata = arg(), arg(), arg(), arg(), arg(), arg()
  if call('EXISTS', session_key(id)) == 0 then
    call('HSET', session_key(id), 'v', int(FORMAT), 'worker', worker, 'runtime', runtime,
      'spec', spec, 'ttl_ms', ttl_ms, 'opened_at', int(now), 'used_at', int(now), 'calls', 0,
      'waiting', '')
    set_if_given(session_key(id), 'metadata', metadata)
    if OWNER ~= '' then
      call('HSET', session_key(id), 'owner', OWNER)
      call('SADD', P .. 'sessions:' .. OWNER, id)
    end
    call('SADD', P .. 'sessions-of:' .. worker, id)
    call('SADD', P .. 'session-workers', worker)
  end
end

-- Returns 0 if the session is unknown or has ended.
function ops.send_call()
  local id, call_id, request, digests = arg(), arg(), arg(), arg()
  local session = fields_of(visible(session_key(id)), 'worker', 'reason', 'waiting', 'ttl_ms')
  if call('EXISTS', events_key(call_id)) == 1 then
    return 1
  end
  if not session.worker or session.reason then
    return 0
  end
  call('XADD', events_key(call_id), '*', 'type', 'sent')
  call('HSET', session_key(id), 'waiting', session.waiting .. ' ' .. call_id, 'used_at', int(now))
  call('XADD', P .. 'calls:' .. session.worker, '*', 'session', id, 'call', call_id,
    'request', request, 'sent_at', int(now))
  if digests ~= '' then  -- Until the call is answered or lost.
    reserve(call_id, digests, now + math.max(tonumber(session.ttl_ms), INPUT_KEPT_MS))
  end
  return 1
end

-- An entry that names a call and has no request tells the worker that its caller has left.
function ops.abandon_call()
  even_when_full()
  local id, call_id = arg(), arg()
  local session = fields_of(visible(session_key(id)), 'worker', 'reason', 'waiting')
  if session.worker and not session.reason and string.find(session.waiting, call_id, 1, true) then
    call('XADD', P .. 'calls:' .. session.worker, '*', 'session', id, 'call', call_id)
  end
end

-- Returns the time, or nil if the call must not run, because its session has ended.
function ops.begin_call()
  local worker, entry, id = arg(), arg(), arg()
  call('XDEL', P .. 'calls:' .. worker, entry)
  local session = fields_of(session_key(id), 'worker', 'reason')
  return session.worker and not session.reason and now or nil
end

function ops.call_output()
  local call_id = arg()
  if call('EXISTS', events_key(call_id)) == 1 then
    add_output(call_id, arg())
  end
end

function ops.answer_call()
  even_when_full()
  local id, call_id, result, digests, sent_at, started_at = arg(), arg(), arg(), arg(), arg(), arg()
  local keep_output, last_output, ending = arg() == '1', arg(), arg()
  local session = fields_of(session_key(id), 'waiting', 'reason', 'ttl_ms')
  local from, to = string.find(session.waiting or '', ' ' .. call_id, 1, true)
  if from and not session.reason then
    local others = string.sub(session.waiting, 1, from - 1) .. string.sub(session.waiting, to + 1)
    call('HSET', session_key(id), 'waiting', others, 'used_at', int(now))
    call('HINCRBY', session_key(id), 'calls', 1)
    end_reservation(call_id)
    if not keep_output then
      drop_output(call_id)
    elseif last_output ~= '' then
      add_output(call_id, last_output)
    end
    call('XADD', events_key(call_id), '*', 'type', 'finished', 'result', result, 'attempts', 1,
      'submitted_at', sent_at, 'started_at', started_at, 'finished_at', int(now))
    call('PEXPIRE', events_key(call_id), ANSWER_KEPT_MS)
    for digest in words(digests) do
      keep_blob(digest, now + tonumber(session.ttl_ms))
    end
  end
  if ending ~= '' then
    end_session(id, ending)
  end
end

function ops.end_session()
  even_when_full()
  local id, reason, tell_worker = arg(), arg(), arg() == '1'
  local session = fields_of(visible(session_key(id)), 'worker', 'reason')
  if tell_worker and session.worker and not session.reason then
    call('XADD', P .. 'calls:' .. session.worker, '*', 'session', id)
  end
  end_session(id, reason)
end

-- Returns the session's record, and whether its worker's liveness has lapsed.
function ops.read_session()
  local key = visible(session_key(arg()))
  local alive_until = call('ZSCORE', P .. 'workers', call('HGET', key, 'worker') or '')
  return {call('HGETALL', key), tonumber(alive_until or 0) < now and 1 or 0}
end

-- Ends the sessions of workers that have left, or that a reaper has given up on. Returns the
-- sessions that the caller still has.
function ops.sync_sessions()
  even_when_full()
  local own = arg()
  for _, worker in ipairs(call('SMEMBERS', P .. 'session-workers')) do
    if worker ~= own and not call('ZSCORE', P .. 'workers', worker) then
      end_sessions_of(worker, 'its worker, ' .. worker .. ', stopped answering')
    end
  end
  return call('SMEMBERS', P .. 'sessions-of:' .. own)
end

function ops.end_sessions_of()
  even_when_full()
  end_sessions_of(arg(), arg())
end

-- Returns the id and record of each session whose worker is alive.
function ops.list_sessions()
  local found = {}
  for _, worker in ipairs(call('ZRANGEBYSCORE', P .. 'workers', int(now), '+inf')) do
    local hosted = P .. 'sessions-of:' .. worker
    local wanted = OWNER == '' and hosted or P .. 'sessions:' .. OWNER
    for _, id in ipairs(call('SINTER', hosted, wanted)) do
      found[#found + 1] = {id, call('HGETALL', session_key(id))}
    end
  end
  return found
end
