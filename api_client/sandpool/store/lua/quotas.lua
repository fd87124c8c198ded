-- Sets and reads quotas. The owner '' stands for the installation's defaults.

local function describe_owner(name)
  return {
    name,
    call('HGETALL', P .. 'owner:' .. name),
    call('ZCARD', status_key('running', name)),
    call('ZCARD', status_key('queued', name)),
    call('SCARD', P .. 'sessions:' .. name),
  }
end

function ops.set_quotas(args)
  even_when_full()  -- A quota is how an operator stops the owner that fills Redis.
  local key = P .. 'quotas'
  if args.owner == '' then
    call('HSETNX', key, 'v', int(FORMAT))
  else
    key = P .. 'owner:' .. args.owner
    ensure_owner(args.owner)
  end
  for _, each in ipairs(args.set) do
    call('HSET', key, each.name, each.value)
  end
  for _, name in ipairs(args.unset) do
    call('HDEL', key, name)
  end
end

-- The defaults, and these owners.
function ops.read_owners(args)
  local owners = {}
  for index, name in ipairs(args.names) do
    owners[index] = describe_owner(name)
  end
  return {call('HGETALL', P .. 'quotas'), owners}
end

function ops.owner_names(args)
  return call('ZRANGEBYLEX', P .. 'owners', '(' .. args.after, '+', 'LIMIT', 0, args.count)
end
