#!lua flags=allow-oom
-- Tries a new connection, and marks a new namespace with the oldest format. Only check_in.lua raises the mark.
local call = require("call")
local keys = require("keys")

return call.run(function()
  redis.call("HSETNX", keys.meta, "format", 1)
end)
