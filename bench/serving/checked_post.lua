-- For wrk: posts one file again and again, and checks that each reply ends with the right floats.
-- The arguments are the body's file, the expected floats' file, and any header lines.
local ffi = require("ffi")
local threads = {}

local function read(path)
  return assert(io.open(path, "rb")):read("*a")
end

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method, wrk.body = "POST", read(args[1])
  wrk.headers["Content-Type"] = "application/octet-stream"
  for i = 3, #args do
    local name, value = args[i]:match("(.-): (.*)")
    wrk.headers[name] = value
  end
  expected, wrong = read(args[2]), 0
end

function response(status, _, body)
  local right = status == 200 and #body >= #expected
  if right then
    local want = ffi.cast("const float*", expected)
    local got = ffi.cast("const float*", ffi.cast("const char*", body) + #body - #expected)
    for i = 0, #expected / 4 - 1 do
      right = right and math.abs(got[i] - want[i]) < 1e-5
    end
  end
  if not right then wrong = wrong + 1 end
end

function done(summary, latency)
  local wrong = 0
  for _, thread in ipairs(threads) do wrong = wrong + thread:get("wrong") end
  print(string.format(
    '{"failed": %d, "requests_per_second": %f, "latency_us": {"p50": %d, "p99": %d}}',
    wrong, 1e6 * summary.requests / summary.duration, latency:percentile(50),
    latency:percentile(99)))
end
