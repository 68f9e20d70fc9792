#!lua flags=allow-oom
-- Takes the steering message that a command has been sent off its queue, and shows the next.
-- Args: fence, written (the number of the last message that was sent). Returns {number, message}, or nothing.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")
local leases = require("leases")

return call.run(function(args)
  local attempt = leases.fence(args.fence)
  local queue = keys.messages .. attempt.attempt_id
  if args.written > (attempt.relayed or 0) then
    redis.call("LPOP", queue)
    attempt.relayed = args.written
    attempts.save(attempt)
  end
  local message = redis.call("LINDEX", queue, 0)
  return message and { number = (attempt.relayed or 0) + 1, message = message } or nil
end)
