#!lua flags=no-writes
-- A page of schedules, oldest first: all of them, or those of one session.
-- Args: session_id, only_own (leaves out those that are declared for it), after, limit.
-- Returns {views, next}, where `next` is the `after` of the following page, if there may be one.
local call = require("call")
local keys = require("keys")
local schedules = require("schedules")
local sessions = require("sessions")

local function index_of(args)
  if args.only_own then
    local session = sessions.named(args.session_id)
    return session and keys.schedules .. session.sid
  end
  return args.session_id and schedules.aimed_at(args.session_id) or keys.schedules .. "all"
end

return call.run(function(args)
  local index, views = index_of(args), {}
  local ids = index and redis.call("ZRANGE", index, ("(%d"):format(args.after), "+inf", "BYSCORE",
    "LIMIT", 0, args.limit) or {}
  for _, id in ipairs(ids) do
    local schedule = schedules.visible(id)
    views[#views + 1] = schedule and schedules.view(schedule)
  end
  return { views = views, next = ids[args.limit] and schedules.load(ids[args.limit]).sequence }
end)
