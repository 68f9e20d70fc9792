#!lua flags=allow-oom
-- Brings an archived output back for its readers, until it is idle again.
-- Args: key, text. With no text it returns {context} with the archive attached, or nothing if there is none.
local archives = require("archives")
local call = require("call")
local docs = require("docs")
local executions = require("executions")
local idle = require("idle")
local keys = require("keys")
local texts = require("texts")

return call.run(function(args)
  local record = executions.load(args.key)
  if not (record and record.texts.output.is_archived) then
    return
  elseif not args.text then
    local archive = redis.call("HGET", keys.output .. args.key, "archive")
    return call.attach({ context = record.texts.output.context }, archive)
  end
  archives.drop("output:" .. args.key, record.texts.output.context)
  texts.restore(record, args.text)
  idle.touch("output:" .. args.key)
  docs.save(keys.execution .. args.key, record)
end)
