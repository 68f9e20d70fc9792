#!lua flags=no-writes
-- A page of records, newest first, read from the narrowest index that the filters allow.
-- Args: limit, before, full, and the filters session_id, name, status (also "open" or "undelivered"), kind and
--   text, which is looked for in the ids, the name and the metadata.
-- Returns {records, now, before}. A page may be short; the list goes on as long as `before` is set.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")
local sessions = require("sessions")
local views = require("views")

local LOOKS = 250
local ENDED = { completed = true, failed = true, cancelled = true }

local function indexes(args, session)
  local live = args.status and not ENDED[args.status] and args.status ~= "undelivered"
  if session then
    return { (args.status == "undelivered" and keys.inbox or live and keys.open or keys.members) .. session.sid }
  end
  local by_status = (live or ENDED[args.status]) and keys.by_status .. (live and "open" or args.status)
  local by_name = args.name and keys.by_name .. args.name or args.kind == "workflow" and keys.occurrences
  if by_status and by_name and redis.call("ZCARD", by_status) < redis.call("ZCARD", by_name) then
    return { by_status }
  elseif by_name or by_status then
    return { by_name or by_status }
  end
  local by = keys.by_status
  return { by .. "open", by .. "completed", by .. "failed", by .. "cancelled" }
end

local function mentions(attempt, text)
  local fields = {
    attempt.attempt_id, attempt.subagent_name, attempts.session(attempt).id, attempt.agent_id or "",
    attempt.parent_run_id or "", attempt.failure_category or "", attempt.traits or "",
  }
  return table.concat(fields, "\0"):lower():find(text:lower(), 1, true)
end

local function matches(attempt, args)
  local status = args.status
  if not attempt or args.kind and attempt.kind ~= args.kind or args.text and not mentions(attempt, args.text) then
    return false
  end
  return (not args.name or attempt.subagent_name == args.name) and (not status or status == "open"
    or status == attempt.execution_status or attempt.terminal_at and status == attempt.delivery_status)
end

return call.run(function(args)
  local session, records, rows = args.session_id and sessions.named(args.session_id), {}, {}
  if args.session_id and not session then
    return { records = records, now = call.now }
  end
  for _, index in ipairs(indexes(args, session)) do
    local page = redis.call("ZRANGE", index, args.before and "(" .. args.before or "+inf", "-inf", "BYSCORE", "REV",
      "LIMIT", 0, LOOKS + 1, "WITHSCORES")
    for i = 1, #page, 2 do
      rows[#rows + 1] = { id = page[i], score = tonumber(page[i + 1]) }
    end
  end
  table.sort(rows, function(a, b) return a.score > b.score end)
  for i, row in ipairs(rows) do
    if i > LOOKS or #records == args.limit then
      return { records = records, now = call.now, before = rows[i - 1].score }
    end
    local attempt = attempts.visible(row.id)
    if matches(attempt, args) then
      records[#records + 1] = views.record(attempt, not args.full)
    end
  end
  return { records = records, now = call.now }
end)
