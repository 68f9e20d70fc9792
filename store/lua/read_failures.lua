#!lua flags=no-writes
-- A share of the failures of jobs or of turns, the latest first.
-- Args: kind, start and end (each {at} or {ago}), limit, by_cause, and the `place` that the last share returned.
-- Returns {now, count, place} and either {records} or {causes}. A place is {start, top, skip}: the times in which
--   the rest lies, and how many at the time `top` have been read. A cause is {name, error_type, count, attempt_id, at},
--   with its latest failure. One whose error type is not stored has what tells it, and is not merged with others.
local attempts = require("attempts")
local call = require("call")
local failures = require("failures")
local views = require("views")

local MOST_UNTYPED = 100

local function time_of(bound)
  return bound and (bound.at or call.now - bound.ago)
end

-- Each of these two returns how many of the rows it has taken.
local function add_records(reply, rows)
  reply.records = {}
  for i = 1, #rows, 2 do
    local attempt = attempts.visible((failures.parse(rows[i])))
    reply.records[#reply.records + 1] = attempt and views.record(attempt, true)
  end
  return #rows / 2
end

local function untyped_cause(id, name, at)
  local attempt = attempts.visible(id)
  return attempt and {
    name = name, count = 1, attempt_id = id, at = at, execution_status = "failed",
    failure_category = attempt.failure_category, untyped_error = views.untyped_error(attempt),
  }
end

local function add_causes(reply, rows)
  local causes, known, untyped = {}, {}, 0
  reply.causes = causes
  for i = 1, #rows, 2 do
    local label = rows[i]:sub(rows[i]:find(" ", 1, true), -1)
    if known[label] then
      known[label].count = known[label].count + 1
    else
      local id, name, error_type = failures.parse(rows[i])
      local at = tonumber(rows[i + 1])
      if error_type ~= "" then
        known[label] = { name = name, error_type = error_type, count = 1, attempt_id = id, at = at }
      elseif untyped == MOST_UNTYPED then
        return (i - 1) / 2
      else
        untyped = untyped + 1
      end
      causes[#causes + 1] = known[label] or untyped_cause(id, name, at)
    end
  end
  return #rows / 2
end

return call.run(function(args)
  local key, to = failures.key(args.kind), time_of(args["end"])
  local place = args.place or { start = math.max(time_of(args.start) or 0, 0), top = to and to - 1 or 2 ^ 52, skip = 0 }
  local rows = redis.call("ZRANGE", key, place.top, place.start, "BYSCORE", "REV", "LIMIT", place.skip, args.limit,
    "WITHSCORES")
  local reply = { now = call.now, count = redis.call("ZCOUNT", key, place.start, place.top) - place.skip }
  local taken = (args.by_cause and add_causes or add_records)(reply, rows)
  if taken < reply.count then
    local top = tonumber(rows[2 * taken])
    local later = redis.call("ZCOUNT", key, top + 1, place.top)
    reply.place = { start = place.start, top = top, skip = place.skip + taken - later }
  end
  return reply
end)
