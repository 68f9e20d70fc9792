#!lua flags=allow-oom
-- Lists a page of the tokens that are under a process's lease, so that it can find those which it has let go of:
-- after a last write that failed, or that a failover lost.
-- Args: process, strays (such tokens, which are left to lapse), cursor (none for no page).
-- Returns {cursor, tokens}. The cursor is "0" after the last page.
local call = require("call")
local keys = require("keys")
local leases = require("leases")

local PAGE = 1000

return call.run(function(args)
  for _, token in ipairs(args.strays or {}) do
    leases.let_lapse(args.process, token)
  end
  if args.cursor then
    local cursor, rows = unpack(redis.call("HSCAN", keys.owned .. args.process, args.cursor, "COUNT", PAGE))
    local tokens = {}
    for i = 1, #rows, 2 do
      tokens[#tokens + 1] = rows[i]
    end
    return { cursor = cursor, tokens = tokens }
  end
end)
