-- Which blobs must be kept. A writer reserves a digest before it writes, and a collector dooms one
-- before it deletes, so the two never meet on one blob.

local RESERVE_MS = 600 * 1000
local DOOM_MS = 20 * 1000
local BLOBS_AT_ONCE = 200

local function keep_blob(digest, until_ms)
  if tonumber(call('ZSCORE', P .. 'blobs', digest) or 0) < until_ms then
    call('ZADD', P .. 'blobs', int(until_ms), digest)
  end
end

local function pin_blobs(digests)
  for digest in words(digests) do
    call('HINCRBY', P .. 'blob-pins', digest, 1)
  end
end

local function unpin_blobs(digests, until_ms)
  for digest in words(digests) do
    if call('HINCRBY', P .. 'blob-pins', digest, -1) <= 0 then
      call('HDEL', P .. 'blob-pins', digest)
    end
    keep_blob(digest, until_ms)
  end
end

local function missing_blob(digests)
  for digest in words(digests) do
    if not call('ZSCORE', P .. 'blobs', digest)
      and call('HEXISTS', P .. 'blob-pins', digest) == 0 then
      return digest
    end
  end
end

-- Returns 0, having reserved nothing, while one of the blobs is being deleted.
function ops.reserve_blobs()
  even_when_full()
  local digests = arg()
  for digest in words(digests) do
    if tonumber(call('ZSCORE', P .. 'blobs-doomed', digest) or 0) > now then
      return 0
    end
  end
  for digest in words(digests) do
    call('ZREM', P .. 'blobs-doomed', digest)
    keep_blob(digest, now + RESERVE_MS)
  end
  return 1
end

-- Returns the digests that the caller is to delete, those of a collector that died included; its
-- deadline; and whether more may be due.
function ops.doom_blobs()
  even_when_full()
  local doomed, expired = due('blobs-doomed', BLOBS_AT_ONCE), due('blobs', BLOBS_AT_ONCE)
  for _, digest in ipairs(expired) do
    call('ZREM', P .. 'blobs', digest)  -- A pinned one is listed again when it is unpinned.
    if call('HEXISTS', P .. 'blob-pins', digest) == 0 then
      doomed[#doomed + 1] = digest
    end
  end
  for _, digest in ipairs(doomed) do
    call('ZADD', P .. 'blobs-doomed', int(now + DOOM_MS), digest)
  end
  return {doomed, int(now + DOOM_MS), #expired == BLOBS_AT_ONCE and 1 or 0}
end

-- A collector that overran its deadline must not let writers at what another is now deleting.
function ops.forget_blobs()
  local digests, deadline = arg(), tonumber(arg())
  for digest in words(digests) do
    if tonumber(call('ZSCORE', P .. 'blobs-doomed', digest) or 0) == deadline then
      call('ZREM', P .. 'blobs-doomed', digest)
    end
  end
end

-- Returns the marker and its place. The first caller to offer one sets it.
function ops.blob_marker()
  local id, place = arg(), arg()
  if id ~= '' and call('EXISTS', P .. 'blob-store') == 0 then
    even_when_full()
    call('HSET', P .. 'blob-store', 'id', id, 'place', place)
  end
  return call('HMGET', P .. 'blob-store', 'id', 'place')
end
