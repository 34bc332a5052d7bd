version: v2
modules:
  - path: .
    excludes: [.tools] # holds a copy of the release
breaking:
  use: [FILE] # the strictest: it holds the generated code and the JSON names, as well as the wire format
