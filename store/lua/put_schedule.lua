#!lua
-- Makes a schedule, or replaces its namesake. It keeps the pause, the last attempt and, if the timing is the same, the
-- next tick. Refused while Redis is out of memory.
-- Args: fields ({name, revision, target, cron, every, timezone, overlap, session_id, profile, metadata}),
--   options, input, next_at; for a declared one, process; from inside a turn, fence and identity.
-- Returns the journal entry, whose value is a view of the schedule.
local call = require("call")
local declarers = require("declarers")
local formats = require("formats")
local journal = require("journal")
local keys = require("keys")
local objects = require("objects")
local schedules = require("schedules")
local sessions = require("sessions")
local settings = require("settings")

local FIELDS = { "name", "revision", "target", "cron", "every", "timezone", "overlap", "session_id", "profile" }

local function session_with_room(fields)
  local session = sessions.named(fields.session_id)
  if session and not schedules.load(schedules.id_of(fields.name, session))
    and redis.call("ZCARD", keys.schedules .. session.sid) >= settings.max_schedules then
    call.refuse("LimitExceeded", "a session may have %d schedules (max_schedules); remove one first",
      settings.max_schedules)
  end
  return sessions.open(fields.session_id, fields.metadata)
end

local function put_content(id, args)
  local old = redis.call("HGET", keys.content .. id, "input")
  redis.call("HSET", keys.content .. id, "input", args.input, "options", args.options)
  if old ~= args.input then
    objects.hold(id, args.input)
    objects.drop(id, old)
  end
end

local function put(args)
  formats.require_2("keep schedules")
  local fields = args.fields
  local session = not args.process and session_with_room(fields) or nil
  local id = schedules.id_of(fields.name, session)
  local schedule = schedules.load(id) or { id = id, sid = session and session.sid, sequence = call.sequence() }
  if schedule.cron ~= fields.cron or schedule.every ~= fields.every or schedule.timezone ~= fields.timezone then
    schedule.next_at = args.next_at
  end
  if schedule.session_id and schedule.session_id ~= fields.session_id then
    redis.call("ZREM", schedules.aimed_at(schedule.session_id), id)
  end
  for _, field in ipairs(FIELDS) do
    schedule[field] = fields[field]
  end
  schedule.metadata = args.process and fields.metadata -- for its session, which only a tick makes
  put_content(id, args)
  schedules.index(schedule)
  if args.process then
    declarers.join(schedule, args.process)
  end
  schedules.arm(schedule)
  return schedules.view(schedule)
end

return call.run(function(args)
  return journal.once(args, function() return put(args) end)
end)
