-- Stored files. A record pins its blob until it is deleted, or a reaper finds it expired.

local function file_key(id)
  return P .. 'file:' .. id
end

-- The record as a flat list, which is empty if the file is unknown or has expired.
local function file_record(id)
  local key = visible(file_key(id))
  return tonumber(call('HGET', key, 'expires_at') or 0) > now and call('HGETALL', key) or {}
end

local function drop_file(id)
  local file = fields_of(file_key(id), 'owner', 'sha256')
  call('DEL', file_key(id))
  call('ZREM', P .. 'files', id)
  call('ZREM', P .. 'files:' .. (file.owner or ''), id)
  unpin_blobs(file.sha256, now)
end

-- Returns the record, which is empty if the blob has been collected.
function ops.add_file()
  local id, name, digest, size, ttl_ms = arg(), arg(), arg(), arg(), tonumber(arg())
  local key = file_key(id)
  if missing_blob(digest) then
    return {}
  end
  if call('EXISTS', key) == 0 then
    call('HSET', key, 'v', int(FORMAT), 'name', name, 'sha256', digest, 'size_bytes', size,
      'created_at', int(now), 'expires_at', int(now + ttl_ms))
    set_if_given(key, 'owner', OWNER)
    pin_blobs(digest)
    call('ZADD', P .. 'files', int(now + ttl_ms), id)
    call('ZADD', P .. 'files:' .. OWNER, int(now), id)
  end
  return call('HGETALL', key)
end

-- Takes a count. Returns the ids of the caller's latest files.
function ops.latest_files()
  return call('ZREVRANGE', P .. 'files:' .. OWNER, 0, int(tonumber(arg()) - 1))
end

function ops.read_files()
  local records = {}
  while more_args() do
    records[#records + 1] = file_record(arg())
  end
  return records
end

function ops.delete_file()
  even_when_full()
  local id = arg()
  if tonumber(call('HGET', visible(file_key(id)), 'v') or FORMAT + 1) <= FORMAT then
    drop_file(id)
  end
end
