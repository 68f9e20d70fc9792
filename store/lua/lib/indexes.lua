-- Reading an index of attempts by sequence. An index is {key, base, span}: a sorted set, or one band of its scores.
local indexes = {}

function indexes.whole(key)
  return { key = key, base = 0, span = 2 ^ 52 }
end

local function score_of(index, sequence)
  return index.base + math.min(sequence, index.span - 1)
end

-- How many have a sequence from `bottom` to `top`.
function indexes.count(index, bottom, top)
  return bottom > top and 0 or redis.call("ZCOUNT", index.key, score_of(index, bottom), score_of(index, top))
end

local function row_at(index, rank)
  index.first_rank = index.first_rank or redis.call("ZCOUNT", index.key, "-inf", index.base)
  return redis.call("ZRANGE", index.key, index.first_rank + rank, index.first_rank + rank, "WITHSCORES")
end

function indexes.id_at(index, rank)
  return row_at(index, rank)[1]
end

-- The sequence of the attempt at that rank, counted from the oldest.
function indexes.at(index, rank)
  return row_at(index, rank)[2] - index.base
end

local function between(index, bottom, top, ...)
  return redis.call("ZRANGE", index.key, score_of(index, top), score_of(index, bottom), "BYSCORE", "REV", ...)
end

-- The ids that a group of indexes has between two sequences.
function indexes.newest_first(group, bottom, top)
  if #group == 1 then
    return between(group[1], bottom, top)
  end
  local ids, sequences = {}, {}
  for _, index in ipairs(group) do
    local rows = between(index, bottom, top, "WITHSCORES")
    for i = 1, #rows, 2 do
      ids[#ids + 1], sequences[rows[i]] = rows[i], rows[i + 1] - index.base
    end
  end
  table.sort(ids, function(a, b) return sequences[a] > sequences[b] end)
  return ids
end

function indexes.members_between(index, bottom, top)
  local members, ids = {}, between(index, bottom, top)
  for i = 1, #ids do
    members[ids[i]] = true
  end
  return members
end

function indexes.members_among(index, ids)
  local members, scores = {}, redis.call("ZMSCORE", index.key, unpack(ids))
  for i = 1, #ids do
    local sequence = scores[i] and scores[i] - index.base
    members[ids[i]] = sequence and sequence >= 0 and sequence < index.span or nil
  end
  return members
end

function indexes.sequence_of(group, id)
  for _, index in ipairs(group) do
    local score = redis.call("ZSCORE", index.key, id)
    if score then
      return score - index.base
    end
  end
end

return indexes
