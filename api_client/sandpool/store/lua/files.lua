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
  storage.release(id)
end

-- Returns the record, which is empty if the blob has been collected, or a refusal.
function ops.add_file(args)
  local id, digest, ttl_ms = args.id, args.digest, tonumber(args.ttl_ms)
  local key = file_key(id)
  if missing_blob(digest) then
    return {}
  end
  if call('EXISTS', key) == 0 then
    local size_of = {[digest] = tonumber(args.size_bytes)}
    local refusal = storage.refusal(OWNER, 0, size_of)
    if refusal then
      return refusal
    end
    call('HSET', key, 'v', int(FORMAT), 'name', args.name, 'sha256', digest,
      'size_bytes', args.size_bytes, 'created_at', int(now), 'expires_at', int(now + ttl_ms))
    set_if_given(key, 'owner', OWNER)
    pin_blob(digest, 1)
    storage.keep(id, 'file', OWNER, size_of, now + math.min(ttl_ms, storage.FILE_REVIEW_MS))
    call('ZADD', P .. 'files', int(now + ttl_ms), id)
    call('ZADD', P .. 'files:' .. OWNER, int(now), id)
  end
  return call('HGETALL', key)
end

function ops.latest_files(args)
  return call('ZREVRANGE', P .. 'files:' .. OWNER, 0, int(tonumber(args.count) - 1))
end

function ops.read_files(args)
  local records = {}
  for index, id in ipairs(args.ids) do
    records[index] = file_record(id)
  end
  return records
end

function ops.delete_file(args)
  even_when_full()
  if tonumber(call('HGET', visible(file_key(args.id)), 'v') or FORMAT + 1) <= FORMAT then
    drop_file(args.id)
  end
end
