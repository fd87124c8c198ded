-- Reference counts ("pins") and expiry times of blobs. A writer reserves a digest before it writes,
-- and a collector marks one before it deletes, so the two never race on a blob. A writer ends its
-- reservation once a record names the blobs, which then last exactly as long as that record.

local RESERVE_MS = 600 * 1000
local MARK_MS = 20 * 1000
local BLOBS_AT_ONCE = 200

local function keep_blobs(digests, until_ms)
  for digest in words(digests) do
    if tonumber(call('ZSCORE', P .. 'blobs', digest) or 0) < until_ms then
      call('ZADD', P .. 'blobs', int(until_ms), digest)
    end
  end
end

local function pin_blob(digest, count)
  call('HINCRBY', P .. 'blob-pins', digest, int(count))
end

-- Adds the digests to a set, and pins those that are new to it.
local function pin_in_set(key, digests)
  for digest in words(digests) do
    if call('SADD', key, digest) == 1 then
      pin_blob(digest, 1)
    end
  end
end

-- The jobs of a batch often name the same thousands of blobs, so each is counted only once.
-- Returns the digests in order, and how many of the jobs name each.
local function count_blobs(jobs)
  local lists, jobs_with_list, digests, counts = {}, {}, {}, {}
  for _, job in ipairs(jobs) do
    if not jobs_with_list[job.blobs] then
      lists[#lists + 1] = job.blobs
    end
    jobs_with_list[job.blobs] = (jobs_with_list[job.blobs] or 0) + 1
  end
  for _, list in ipairs(lists) do
    for digest in words(list) do
      if not counts[digest] then
        digests[#digests + 1] = digest
      end
      counts[digest] = (counts[digest] or 0) + jobs_with_list[list]
    end
  end
  return digests, counts
end

local function unpin_blobs(digests, until_ms)
  for digest in words(digests) do
    budget = budget - 1
    if call('HINCRBY', P .. 'blob-pins', digest, -1) <= 0 then
      call('HDEL', P .. 'blob-pins', digest)
    end
  end
  keep_blobs(digests, until_ms)
end

local function missing_blob(digests)
  for digest in words(digests) do
    if not call('ZSCORE', P .. 'blobs', digest)
      and call('HEXISTS', P .. 'blob-pins', digest) == 0 then
      return digest
    end
  end
end

-- Pins the blobs of new jobs. If one has been collected, returns its digest and pins none.
local function pin_inputs(jobs)
  local digests, counts = count_blobs(jobs)
  local missing = missing_blob(table.concat(digests, ' '))
  if missing then
    return missing
  end
  for _, digest in ipairs(digests) do
    pin_blob(digest, counts[digest])
  end
end

-- A reservation pins its blobs, so that a collector of any release leaves them alone.
local function reserve(id, digests, until_ms)
  pin_in_set(P .. 'reserved:' .. id, digests)
  call('ZADD', P .. 'reservations', int(until_ms), id)
end

-- The next collector unpins its blobs.
local function end_reservation(id)
  call('ZADD', P .. 'reservations', 'XX', int(now), id)
end

-- Returns whether more may have ended.
local function unpin_ended_reservations()
  local ids = due('reservations', BLOBS_AT_ONCE)
  for _, id in ipairs(ids) do
    local digests = call('SPOP', P .. 'reserved:' .. id, int(budget))
    unpin_blobs(table.concat(digests, ' '), now)
    if budget <= 0 then
      return true
    end
    call('ZREM', P .. 'reservations', id)
  end
  return #ids == BLOBS_AT_ONCE
end

-- Returns 0, having reserved nothing, while one of the blobs is being deleted.
function ops.reserve_blobs(args)
  even_when_full()
  local digests = args.digests
  for digest in words(digests) do
    if tonumber(call('ZSCORE', P .. 'blobs-doomed', digest) or 0) > now then
      return 0
    end
  end
  for digest in words(digests) do
    call('ZREM', P .. 'blobs-doomed', digest)
  end
  reserve(args.id, digests, now + RESERVE_MS)
  return 1
end

function ops.release_blobs(args)
  even_when_full()
  end_reservation(args.id)
end

-- Marks expired blobs for deletion, and takes over those of a collector that died. Returns their
-- digests, the caller's deadline, and whether more may be due.
function ops.mark_blobs()
  even_when_full()
  local more = unpin_ended_reservations()
  local marked, expired = due('blobs-doomed', BLOBS_AT_ONCE), due('blobs', BLOBS_AT_ONCE)
  for _, digest in ipairs(expired) do
    call('ZREM', P .. 'blobs', digest)  -- A pinned one is listed again when it is unpinned.
    if call('HEXISTS', P .. 'blob-pins', digest) == 0 then
      marked[#marked + 1] = digest
    end
  end
  for _, digest in ipairs(marked) do
    call('ZADD', P .. 'blobs-doomed', int(now + MARK_MS), digest)
  end
  return {marked, int(now + MARK_MS), (more or #expired == BLOBS_AT_ONCE) and 1 or 0}
end

-- Clears the caller's marks. If it overran its deadline, another collector's marks must stay.
function ops.forget_blobs(args)
  for digest in words(args.digests) do
    if tonumber(call('ZSCORE', P .. 'blobs-doomed', digest) or 0) == tonumber(args.deadline) then
      call('ZREM', P .. 'blobs-doomed', digest)
    end
  end
end

-- Returns the installation's marker and where it was created. The first caller to give one sets it.
function ops.blob_marker(args)
  if args.id ~= '' and call('EXISTS', P .. 'blob-store') == 0 then
    even_when_full()
    call('HSET', P .. 'blob-store', 'id', args.id, 'place', args.place)
  end
  return call('HMGET', P .. 'blob-store', 'id', 'place')
end
