#include "client/cli/commands.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <set>

#include "client/cli/terminal.h"
#include "client/fail.h"
#include "client/npy/reader.h"
#include "client/npy/writer.h"

namespace fuseserve::client {
namespace {

using Table = std::vector<std::vector<std::string>>;

void PrintTable(Table table) {
  std::vector<size_t> widths;
  for (auto& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  for (const auto& row : table) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    PrintLine(stdout, line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

struct NamedPath {
  std::string name;
  std::string path;
};

NamedPath ParseNamedPath(const std::string& argument, const ModelInfo& model, std::string_view role,
                         const std::vector<TensorInfo>& tensors) {
  const size_t equals = argument.find('=');
  if (equals != std::string::npos) {
    NamedPath named{argument.substr(0, equals), argument.substr(equals + 1)};
    // A path such as runs/seed=1/x.npy names no tensor.
    const bool is_known = std::ranges::count(tensors, named.name, &TensorInfo::name) > 0;
    if (is_known || named.name.find('/') == std::string::npos) {
      if (named.path.empty()) Fail("'{}' names no file", argument);
      return named;
    }
  }
  if (argument.empty()) Fail("the {} file name is empty", role);
  if (tensors.size() != 1) {
    Fail("write NAME={} to say which {} of model '{}' it is; it has {}", argument, role, model.name,
         NamesText(tensors));
  }
  return {tensors[0].name, argument};
}

std::vector<Tensor> ReadTensors(const std::vector<std::string>& arguments, const ModelInfo& model,
                                std::string_view role, const std::vector<TensorInfo>& tensors) {
  std::vector<Tensor> result;
  for (const std::string& argument : arguments) {
    const NamedPath named = ParseNamedPath(argument, model, role, tensors);
    result.emplace_back(ReadNpy(named.path)).name = named.name;
  }
  return result;
}

// The name, type and shape of a whole output, and the first few of its values.
std::string Preview(const Tensor& first_rows, const Shape& shape) {
  constexpr size_t kValues = 6;
  constexpr size_t kStringBytes = 60;
  std::vector<std::string> values;
  const size_t count = std::min(kValues, ByteSize(first_rows.shape, 1));
  if (first_rows.type == kBytes) {
    for (const std::string_view text : DecodeStrings(first_rows)) {
      if (values.size() == count) break;
      values.push_back(fmt::format("\"{}\"{}", Printable(text.substr(0, kStringBytes)),
                                   text.size() > kStringBytes ? "..." : ""));
    }
  }
  const bool is_integer = first_rows.type.numpy_kind == 'i' || first_rows.type.numpy_kind == 'u';
  while (values.size() < count) {
    const double value = ElementAsDouble(first_rows, values.size());
    values.push_back(fmt::format("{:.{}g}", value, is_integer ? 15 : 6));
  }
  if (count < ByteSize(shape, 1)) values.emplace_back("...");
  return fmt::format("{} {} {}: {}", Printable(first_rows.name), first_rows.type.name,
                     ShapeText(shape), fmt::join(values, " "));
}

}  // namespace

void ReadyCommand(const Client& client, const ModelArgument& model) {
  if (!client.IsReady(model.name, model.version)) {
    Fail("{} is not ready", model.name.empty() ? "the server" : "model '" + model.name + "'");
  }
  PrintLine(stdout, "ready");
}

void ListCommand(const Client& client) {
  Table table = {{"NAME", "VERSION", "STATE"}};
  for (const ModelState& model : client.ListModels()) {
    table.push_back({model.name, model.version, model.state, model.reason});
  }
  PrintTable(table);
}

void MetadataCommand(const Client& client, const ModelArgument& model) {
  const ModelInfo info = client.Describe(model.name, model.version);
  PrintTable({{"name", info.name},
              {"versions", fmt::to_string(fmt::join(info.versions, ", "))},
              {"platform", info.platform},
              {"max_batch_size", std::to_string(info.max_batch_size)}});
  Table tensors;
  const auto add = [&tensors](const char* role, const TensorInfo& tensor) {
    tensors.push_back({role, tensor.name, tensor.datatype, ShapeText(tensor.shape),
                       tensor.optional ? "optional" : ""});
  };
  for (const TensorInfo& input : info.inputs) add("input", input);
  for (const TensorInfo& output : info.outputs) add("output", output);
  PrintTable(tensors);
}

void InferCommand(const Client& client, const ModelArgument& model, InferArguments arguments) {
  const ModelInfo info = client.Describe(model.name, model.version);
  const std::vector<Tensor> inputs = ReadTensors(arguments.inputs, info, "input", info.inputs);

  std::deque<NpyWriter> writers;
  std::set<std::filesystem::path> paths;
  for (const std::string& argument : arguments.outputs) {
    const NamedPath named = ParseNamedPath(argument, info, "output", info.outputs);
    if (!paths.insert(std::filesystem::absolute(named.path).lexically_normal()).second) {
      Fail("two outputs would be written to {}", named.path);
    }
    arguments.options.outputs.push_back(named.name);
    writers.emplace_back(named.path);
  }

  std::vector<std::string> previews;
  {
    ProgressBar bar(arguments.progress, TotalBytes(inputs));
    Infer(client, info, inputs, arguments.options, [&](const Reply& reply) {
      for (size_t i = 0; i < reply.outputs.size(); ++i) {
        if (!writers.empty()) {
          writers[i].Append(reply.outputs[i], reply.whole_shapes[i]);
        } else if (reply.request == 0) {
          previews.push_back(Preview(reply.outputs[i], reply.whole_shapes[i]));
        }
      }
      bar.Update(reply.request + 1, reply.request_count);
    });
  }
  for (NpyWriter& writer : writers) writer.Commit();
  for (const std::string& preview : previews) PrintLine(stdout, preview);
}

void LoadCommand(const Client& client, const ModelArgument& model, LoadArguments arguments) {
  const ModelInfo info = client.Describe(model.name, model.version);
  LoadOptions& options = arguments.options;
  if (info.max_batch_size > 0 && options.split.rows_per_request == 0) {
    options.split.rows_per_request = 1;
  }
  if (info.max_batch_size > 0 && options.split.rows_per_request > info.max_batch_size) {
    Fail("model '{}' takes at most {} rows in a request, not {}", info.name, info.max_batch_size,
         options.split.rows_per_request);
  }
  // A test must send the rows that it was asked to, however large they are.
  options.split.max_message_bytes = kMessageLimitBytes;
  options.expected = ReadTensors(arguments.expected, info, "output", info.outputs);
  const LoadReport report =
      RunLoad(client, info, ReadTensors(arguments.inputs, info, "input", info.inputs), options);
  PrintLine(stdout, arguments.json ? ToJson(report) : ToText(report));

  const LoadCounts& counts = report.counts;
  if (const auto wrong = counts.failures.find(kWrongReply); wrong != counts.failures.end()) {
    Fail("{} replies were wrong: {}", wrong->second.count, wrong->second.example);
  }
  if (counts.FailureCount() > 0 && !arguments.allow_errors) {
    Fail("{} requests failed", counts.FailureCount());
  }
  if (counts.latency.count() == 0) Fail("no request succeeded in the time measured");
}

}  // namespace fuseserve::client
