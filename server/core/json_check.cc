#include "server/core/json_check.h"

#include <simdjson.h>

#include "server/core/text.h"

namespace fuseserve {

Status CheckJson(const std::string& text) {
  simdjson::dom::parser parser;
  // It counts the document itself as a level.
  simdjson::error_code error = parser.allocate(text.size(), kMaxJsonDepth + 1);
  if (error == simdjson::SUCCESS) error = parser.parse(text).error();
  if (error == simdjson::SUCCESS) return {};
  if (error == simdjson::DEPTH_ERROR) {
    return InvalidArgument(Cat("expected at most ", kMaxJsonDepth, " levels of nesting"));
  }
  return InvalidArgument(simdjson::error_message(error));
}

}  // namespace fuseserve
