// Uses the client library as docs/client.md shows. Arguments: URL MODEL INPUT.npy OUTPUT.npy

#include <iostream>

#include "client/infer.h"
#include "client/npy/reader.h"
#include "client/npy/writer.h"

int main(int argc, char** argv) {
  namespace fc = fuseserve::client;
  if (argc != 5) return 2;
  try {
    fc::ConnectionOptions options;
    options.url = argv[1];
    const fc::Client client(options);
    const fc::ModelInfo model = client.Describe(argv[2]);

    fc::Tensor x = fc::ReadNpy(argv[3]);
    x.name = model.inputs.at(0).name;
    fc::WriteNpy(argv[4], fc::Infer(client, model, {x}).at(0));
  } catch (const fc::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
