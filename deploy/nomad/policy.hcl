# What the fumehood job may do in Nomad. Whoever can write these Variables can make fumehood keys.

namespace "default" {
  capabilities = ["read-job"]

  variables {
    path "fumehood/*" {
      capabilities = ["read", "write", "list", "destroy"]
    }
  }
}

# A node watches for its own drain.
node {
  policy = "read"
}
