#!lua flags=allow-oom
-- The next page of an attempt's output: its log, and between the lines of that its commands.
-- Args: attempt_id, limit, process (to notify when there is more), position. An attempt's records are numbered
--   from 1, and a position is {opened, generation, open}: how many the reader has begun, the generation of the last,
--   and {number, offset} for each that it has not finished.
-- Returns {position, record, page, restarted}, or with no page {position, has_ended}.
local attempts = require("attempts")
local call = require("call")
local executions = require("executions")
local keys = require("keys")
local pubsub = require("pubsub")
local texts = require("texts")

local LOOKS = 64

local function numbered(attempt, number)
  return executions.load(redis.call("ZRANGE", keys.ran .. attempt.attempt_id, number, number, "BYSCORE")[1])
end

-- Commands are read before the log, and the log only as far as it had come when the next command began.
local function read_open(attempt, open, upcoming, limit)
  for _, kind in ipairs({ "command", "log" }) do
    for i = #open, 1, -1 do
      local place = open[i]
      local record = numbered(attempt, place[1])
      if not record then
        table.remove(open, i)
        return { page = { gap = true } }
      elseif record.kind == kind then
        local text = record.texts.output
        local is_ahead = kind == "log" and upcoming and upcoming.command_generation == record.command_generation
        local stop = is_ahead and upcoming.log_offset or text.stop
        local page = place[2] < stop and texts.page(record, "output", place[2], math.min(limit, stop - place[2]))
        place[2] = page and page.offset or place[2]
        if place[2] >= text.stop and record.process_status ~= "running" then
          table.remove(open, i)
        elseif page then -- to the back of the line, so that one busy command hides no other
          table.insert(open, 1, table.remove(open, i))
        end
        if page then
          return { record = record, page = page }
        end
      end
    end
  end
end

local function advance(attempt, position, limit)
  for _ = 1, LOOKS do
    local kept = redis.call("ZRANGE", keys.ran .. attempt.attempt_id, position.opened + 1, "+inf", "BYSCORE",
      "LIMIT", 0, 1, "WITHSCORES")
    local upcoming, number = executions.load(kept[1]), tonumber(kept[2]) or (attempt.executions or 0) + 1
    local found = read_open(attempt, position.open, upcoming, limit)
    if found then
      return found
    elseif number > position.opened + 1 then
      position.opened = number - 1
      return { page = { gap = true } }
    elseif not upcoming then
      return nil
    end
    local restarted = position.generation > 0 and upcoming.command_generation > position.generation
    position.opened, position.generation = number, upcoming.command_generation
    table.insert(position.open, { number, 0 })
    if restarted then
      return { record = upcoming, page = { offset = 0 }, restarted = true }
    end
  end
  return { has_more = true }
end

return call.run(function(args)
  local attempt = attempts.find(args.attempt_id)
  local reply = advance(attempt, args.position, args.limit)
  if not reply then
    reply = { has_ended = attempt.terminal_at ~= nil }
    if args.process and not reply.has_ended then
      pubsub.listen("output:" .. attempt.attempt_id, args.process)
      pubsub.listen(attempt.attempt_id, args.process)
    end
  end
  reply.position = args.position
  return reply
end)
