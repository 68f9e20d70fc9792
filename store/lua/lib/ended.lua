-- The index of attempts that have ended, by when they did. Each ending has a band of scores for jobs and one for turns.
-- Format 1 does not keep this index. lib/reindexing.lua makes up for that.
local keys = require("keys")

local BAND = 2 ^ 44
local BASES = { completed = 0, failed = 2 * BAND, cancelled = 4 * BAND }

local ended = {}

local function base_of(status, kind)
  return BASES[status] + (kind == "turn" and BAND or 0)
end

function ended.add(attempt)
  local score = base_of(attempt.execution_status, attempt.kind) + attempt.terminal_at
  redis.call("ZADD", keys.ended, score, attempt.attempt_id)
end

function ended.remove(id)
  redis.call("ZREM", keys.ended, id)
end

-- The lowest and highest scores of those that ended in one of these ways, at `from` or later and before `to`.
-- `kind` is job or turn, or nil for both.
function ended.ranges(endings, kind, from, to)
  local ranges = {}
  for _, status in ipairs(endings) do
    for _, one in ipairs(kind and { kind } or { "job", "turn" }) do
      local base = base_of(status, one)
      ranges[#ranges + 1] = { base + math.max(from or 0, 0), base + math.min(to or BAND, BAND) - 1 }
    end
  end
  return ranges
end

function ended.count(ranges)
  local count = 0
  for _, range in ipairs(ranges) do
    count = count + redis.call("ZCOUNT", keys.ended, range[1], range[2])
  end
  return count
end

function ended.members(ranges)
  local ids = {}
  for _, range in ipairs(ranges) do
    for _, id in ipairs(redis.call("ZRANGE", keys.ended, range[1], range[2], "BYSCORE")) do
      ids[#ids + 1] = id
    end
  end
  return ids
end

-- Those of the ids that are in the ranges.
function ended.among(ranges, ids)
  local kept = {}
  for i, text in ipairs(ids[1] and redis.call("ZMSCORE", keys.ended, unpack(ids)) or {}) do
    local score = tonumber(text) or -1
    for _, range in ipairs(ranges) do
      kept[#kept + 1] = score >= range[1] and score <= range[2] and ids[i] or nil
    end
  end
  return kept
end

return ended
