#pragma once

#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

namespace fuseserve::client {

// Indented, with the field names of the .proto file.
std::string ToJson(const google::protobuf::Message& message);

// A quoted JSON string.
std::string JsonString(std::string_view text);

}  // namespace fuseserve::client
