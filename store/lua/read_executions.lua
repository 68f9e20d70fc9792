#!lua flags=allow-oom
-- A page of the execution records that have changed, by ascending sequence.
-- Args: session_id; sid and after, from a cursor; ids or pending, to narrow it; process, to notify of a change.
-- Returns {sid, sequence, removals, records, missing_ids, has_more}.
local call = require("call")
local executions = require("executions")
local keys = require("keys")
local pubsub = require("pubsub")
local sessions = require("sessions")

local PAGE = 100

return call.run(function(args)
  local session = sessions.named(args.session_id)
  local sid, totals = session and session.sid or "s0", session and session.history or { sequence = 0, removals = 0 }
  local reply = { sid = sid, sequence = totals.sequence, removals = totals.removals, records = {}, missing_ids = {} }
  local after = args.sid == sid and args.after or 0
  if args.ids then
    for _, id in ipairs(args.ids) do
      local record = executions.load(sid .. "/" .. id)
      if not record then
        table.insert(reply.missing_ids, id)
      elseif record.sequence > after then
        table.insert(reply.records, record)
      end
    end
  else
    local index = (args.pending and keys.pending or keys.executions) .. sid
    for i, key in ipairs(redis.call("ZRANGE", index, after + 1, "+inf", "BYSCORE", "LIMIT", 0, PAGE)) do
      reply.records[i] = executions.load(key)
    end
    reply.has_more = #reply.records == PAGE
  end
  if args.process then
    pubsub.listen("executions:" .. args.session_id, args.process)
  end
  return reply
end)
