-- A session's execution records: making them within its bounds, applying captures, and removing them.
-- A session stores the totals of its records as `history`.
local archives = require("archives")
local call = require("call")
local docs = require("docs")
local executions = require("executions")
local keys = require("keys")
local pubsub = require("pubsub")
local sessions = require("sessions")
local settings = require("settings")
local texts = require("texts")
local timers = require("timers")
local work_dirs = require("work_dirs")

local SOURCES = { "output", "screen", "detection" }
local STATE = {
  "background_id", "cwd", "label", "turn_state", "explanation", "runtime_output_truncated", "screen_truncated",
  "dropped_output_file", "site",
}
-- The ids of this many bytes of latest captures are kept, so that one whose reply was lost can be repeated.
local RECENT_BYTES = 200

local captures = {}

local function first(index, session)
  return executions.load(redis.call("ZRANGE", index .. session.sid, 0, 0)[1])
end

function captures.remove(record)
  local session = sessions.load(record.sid)
  local totals = session.history
  totals.bytes, totals.removals = totals.bytes - executions.size(record), totals.removals + 1
  docs.save(keys.session .. session.sid, session)
  for _, index in ipairs({ keys.executions, keys.finished, keys.pending, keys.trimmable }) do
    redis.call("ZREM", index .. record.sid, record.key)
  end
  if record.attempt_id then
    redis.call("ZREM", keys.ran .. record.attempt_id, record.key)
  end
  if record.dropped_output_file then
    work_dirs.clean_up_later(record.site, { path = record.dropped_output_file })
  end
  timers.clear("execution", record.key)
  timers.clear("announce", record.key)
  redis.call("UNLINK", keys.output .. record.key)
  archives.drop("output:" .. record.key, record.texts.output.context)
  docs.delete(keys.execution .. record.key)
  pubsub.notify("executions:" .. session.id)
end

-- `record` holds execution_id, kind, execution_token and command_generation.
function captures.create(session, record)
  if redis.call("ZCARD", keys.executions .. session.sid) >= settings.max_executions then
    captures.remove(first(keys.finished, session) or call.refuse("LimitExceeded",
      "a session may have %d execution records (max_executions), and all are running; wait for one to end",
      settings.max_executions))
  end
  session.history = session.history or { sequence = 0, bytes = 0, removals = 0 }
  record.sid, record.key, record.born = session.sid, session.sid .. "/" .. record.execution_id, call.sequence()
  record.process_status, record.first_observed_at = "running", call.now
  record.activity_seq, record.output_activity_seq, record.recent, record.texts = 0, 0, "", {}
  for _, source in ipairs(SOURCES) do
    record.texts[source] = texts.new()
  end
  return record
end

local function keep_within_bounds(session)
  local totals = session.history
  while totals.bytes > settings.max_session_output_bytes do
    local record = first(keys.trimmable, session)
    for _, source in ipairs(SOURCES) do
      local text, excess = record.texts[source], totals.bytes - settings.max_session_output_bytes
      if excess > 0 then
        texts.trim(record, source, math.min(text.start + excess, text.stop))
      end
    end
    executions.save(record, { output = true })
  end
end

local function apply_output(record, capture, activity)
  local limit, before = settings.max_output_bytes, record.texts.output.stop
  local changed = not record.has_output or activity > record.output_activity_seq
  record.has_output, record.output_activity_seq = true, activity
  if capture.snapshot then
    return texts.replace(record, "output", capture.snapshot, limit) or changed
  elseif capture.skipped then
    texts.trim(record, "output", before + capture.skipped)
  end
  texts.append(record, "output", capture.fragment, limit)
  return changed or record.texts.output.stop > before
end

local function apply_state(record, capture, changed)
  for _, field in ipairs(STATE) do
    if capture[field] ~= nil and capture[field] ~= record[field] then
      record[field], changed.state = capture[field], true
    end
  end
  if capture.prompt_receipt then
    record.prompt_receipt, changed.state = capture.prompt_receipt, true
  end
  for _, source in ipairs({ "screen", "detection" }) do
    if capture[source] and texts.replace(record, source, capture[source], settings.max_output_bytes) then
      changed.output = true
    end
  end
  if capture.process_status == "running" and record.process_status == "unknown" then
    record.process_status, record.unknown_reason, changed.state = "running", nil, true
  end
end

-- A capture holds any of the STATE fields, and capture_id, process_status, exit_code, unknown_reason, activity_seq,
-- prompt_receipt, screen, detection, and either a snapshot or a fragment with the bytes `skipped` before it.
function captures.apply(record, capture)
  local has_exited = record.process_status == "exited"
  if record.recent:find(capture.capture_id, 1, true) or has_exited and capture.process_status == "running" then
    return
  end
  record.recent, record.last_observed_at = (record.recent .. capture.capture_id):sub(-RECENT_BYTES), call.now
  local has_output, changed = capture.fragment or capture.snapshot, { state = not record.sequence }
  local activity = capture.activity_seq or record.activity_seq + (capture.fragment and 1 or 0)
  local is_repeat = capture.fragment and record.has_output and activity == record.output_activity_seq
  changed.output = has_output and activity >= record.output_activity_seq and not is_repeat
    and apply_output(record, capture, activity)
  if activity >= record.activity_seq then
    changed.state = changed.state or activity > record.activity_seq and not has_output
    record.activity_seq = activity
    apply_state(record, capture, changed)
  end
  if capture.process_status == "exited" and (not has_exited or capture.exit_code and not record.exit_code) then
    record.exit_code, changed.state = capture.exit_code, true
    record.is_unannounced = not changed.output and record.is_unannounced or nil -- one event below tells of both
    executions.finish(record, "exited")
  elseif capture.unknown_reason and record.process_status == "running" then
    changed.state = true
    executions.finish(record, "unknown", capture.unknown_reason)
  end
  if changed.state or changed.output then
    executions.save(record, changed)
    keep_within_bounds(sessions.load(record.sid))
  else
    docs.save(keys.execution .. record.key, record)
  end
  if changed.output then
    executions.announce(record)
  end
end

-- The timer handler at a record's expiry. An outside terminal that was seen since, unchanged, is given longer.
function captures.expire(key)
  local record = executions.load(key)
  if not record.finished_at and record.last_observed_at + settings.execution_retention > call.now then
    executions.save(record, {})
  else
    captures.remove(record)
  end
end

-- One step in removing a deleted session's records. Returns how many went.
function captures.purge(sid, count)
  local page = redis.call("ZRANGE", keys.executions .. sid, 0, count - 1)
  for _, key in ipairs(page) do
    captures.remove(executions.load(key))
  end
  return #page
end

return captures
