#!lua flags=allow-oom
-- Puts one packed value in place of the output of an execution record that has finished.
-- Args: id, claim, archive, context.
local archives = require("archives")
local call = require("call")
local docs = require("docs")
local executions = require("executions")
local keys = require("keys")
local objects = require("objects")
local texts = require("texts")

return call.run(function(args)
  if archives.admit(args) then
    local record = executions.load(args.id:match(":(.*)"))
    texts.archive(record, args.archive, args.context)
    objects.hold(args.id, args.archive)
    docs.save(keys.execution .. record.key, record)
  end
end)
