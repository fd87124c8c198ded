-- Webhooks that are still to be sent. Each holds a copy of what it reports, so it does not depend
-- on a record that may expire first.

local function webhook_key(id)
  return P .. 'webhook:' .. id
end

local function queue_webhook(id, kind, source_key)
  local record = call('HGETALL', source_key)
  for index = 1, #record, 2 do
    if record[index] ~= 'spec' then
      call('HSET', webhook_key(id), record[index], record[index + 1])
    end
  end
  call('HSET', webhook_key(id), 'kind', kind, 'state', 'pending', 'tries', 0, 'deliveries', '')
  call('ZADD', P .. 'webhooks', int(now), id)
end

-- Returns a due webhook's id and record, and hides it from other senders for `hold_ms`.
function ops.take_webhook(args)
  local id = due_records('webhooks', 'webhook', 10)[1]
  if id then
    even_when_full()
    call('ZADD', P .. 'webhooks', int(now + tonumber(args.hold_ms)), id)
    return {id, call('HGETALL', webhook_key(id))}
  end
end

-- Logs one try as a line of JSON. `tries` is the count that the sender saw, so a repeat is ignored.
function ops.report_webhook(args)
  even_when_full()
  local id, tries, state = args.id, args.tries, args.state
  local hook = fields_of(webhook_key(id), 'state', 'tries', 'deliveries', 'ttl_ms')
  if hook.state ~= 'pending' or hook.tries ~= tries then
    return 0
  end
  call('HSET', webhook_key(id), 'state', state, 'tries', int(tonumber(tries) + 1),
    'deliveries', hook.deliveries .. args.delivery .. '\n')
  if state == 'pending' then
    call('ZADD', P .. 'webhooks', int(now + tonumber(args.delay_ms)), id)
  else
    call('ZREM', P .. 'webhooks', id)
    call('HDEL', webhook_key(id), 'result', 'metadata')
    call('PEXPIRE', webhook_key(id), hook.ttl_ms)
  end
  return 1
end

function ops.read_webhook(args)
  local hook = call('HMGET', webhook_key(args.id), 'state', 'deliveries')
  return {hook[1], hook[2], call('ZSCORE', P .. 'webhooks', args.id)}
end
