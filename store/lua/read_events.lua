#!lua flags=allow-oom
-- A page of a session's events, and maybe of its deltas. If it `is_last`, `process` is notified at the next.
-- Args: session_id, process; sid and after, from a cursor; after_delta, the two numbers of an id, if deltas are wanted.
-- Returns {sid, events, deltas}, each with its `number`, and both up to the same moment. With them come `next_event`,
-- the number of the first event that is kept after the cursor, and `dropped`, the id of the last delta that is not.
local call = require("call")
local deltas = require("deltas")
local keys = require("keys")
local pubsub = require("pubsub")
local sessions = require("sessions")

local PAGE = 200

local function add_deltas(page, session, after)
  local events, dropped = page.events, session.deltas.dropped
  local to = #events == PAGE and events[PAGE].number or "+"
  page.deltas = deltas.read(session.sid, ("%d-%d"):format(after[1], after[2] + 1), to, PAGE)
  page.dropped, page.is_last = { dropped.event, dropped.number }, page.is_last and #page.deltas < PAGE
  while #page.deltas == PAGE and #events > 0 and events[#events].number > page.deltas[PAGE].after do
    events[#events] = nil
  end
end

return call.run(function(args)
  local session, page = sessions.named(args.session_id), { events = {}, deltas = {}, is_last = true }
  if session then
    local is_same = args.sid == session.sid
    local from = is_same and args.after + 1 or 0
    for i, row in ipairs(redis.call("XRANGE", keys.events .. session.sid, from, "+", "COUNT", PAGE)) do
      page.events[i] = cmsgpack.unpack(row[2][2])
      page.events[i].number = tonumber(row[1]:match("%d+"))
    end
    page.is_last = #page.events < PAGE
    page.sid, page.next_event = session.sid, page.events[1] and page.events[1].number
    if args.after_delta and session.deltas then
      add_deltas(page, session, is_same and args.after_delta or { 0, 0 })
    end
  end
  if page.is_last then
    pubsub.listen("session:" .. args.session_id, args.process)
    if args.after_delta then
      pubsub.listen("deltas:" .. args.session_id, args.process)
    end
  end
  return page
end)
