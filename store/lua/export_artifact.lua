#!lua flags=no-writes
-- A page of an attempt's artifact, which ends between two characters.
-- Args: attempt_id, start (in bytes). Returns {stop, is_packed}, with the text attached.
--   Past the end, the text is empty.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")

local PAGE_BYTES = 512 * 1024

return call.run(function(args)
  local text = redis.call("GETRANGE", keys.artifact .. args.attempt_id, args.start, args.start + PAGE_BYTES + 2)
  local length = (text:find("[^\128-\191]", PAGE_BYTES + 1) or #text + 1) - 1
  local artifact = (attempts.load(args.attempt_id) or {}).artifact
  return call.attach({ stop = args.start + length, is_packed = artifact and artifact.is_packed }, text:sub(1, length))
end)
