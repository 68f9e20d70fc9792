#!lua flags=allow-oom
-- Claims a share of what is due to be archived.
-- Returns {id, claim, span} for each, and an empty table for each that it has passed over. The span of a log is what
-- is not in chunks. That of a journal or an output is what its attempt appended. An output has its text attached.
local archives = require("archives")
local attempts = require("attempts")
local call = require("call")
local executions = require("executions")
local idle = require("idle")
local keys = require("keys")
local logs = require("logs")
local texts = require("texts")

local LOOKS, BUDGET, OUTPUT_COST = 100, 16, 8
local FEW_FIELDS, LEAST_BYTES = 32, 4096

local function is_large(id, key)
  if redis.call("HLEN", key) > FEW_FIELDS or redis.call("EXISTS", keys.objects .. id) == 1 then
    return true
  end
  local bytes = 0
  for _, field in ipairs(redis.call("HKEYS", key)) do
    bytes = bytes + #field + redis.call("HSTRLEN", key, field)
  end
  return bytes >= LEAST_BYTES
end

local function journal(id, attempt_id)
  if not is_large(id, keys.journal .. attempt_id) then
    return idle.forget(id)
  elseif archives.is_being_copied(attempt_id) then
    return idle.postpone(id)
  end
  return { span = attempts.load(attempt_id).appended }
end

local function output(id, key)
  local record = executions.load(key)
  local attempt = record and attempts.load(record.attempt_id)
  if not record or record.texts.output.is_archived then
    return idle.forget(id)
  elseif attempt and not attempt.terminal_at then -- it may yet append the same text
    return idle.postpone(id)
  end
  local text = record.texts.output
  return call.attach({ span = attempt and attempt.appended }, texts.slice(record, "output", text.start, text.stop))
end

local function log(id)
  return { span = { id, logs.archived(id), logs.length(id) } }
end

return call.run(function()
  local rows, spent = {}, 0
  for i, id in ipairs(redis.call("ZRANGE", keys.idle, "-inf", call.now, "BYSCORE", "LIMIT", 0, LOOKS)) do
    local kind, name = id:match("^(%a+):(.*)$")
    local row = (kind == "journal" and journal or kind == "output" and output or log)(id, name)
    if row then
      row.id, row.claim, spent = id, idle.claim(id), spent + (kind == "output" and OUTPUT_COST or 1)
    end
    rows[i] = row or {}
    if spent >= BUDGET then
      break
    end
  end
  return rows
end)
