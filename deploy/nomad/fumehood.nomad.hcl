# One fumehood on each Nomad client. docs/cluster.md has the steps.

variable "config" {
  description = "A configuration file in YAML's block style, without a cluster section. All nodes get it."
  type        = string
}

variable "program" {
  type    = string
  default = "/usr/bin/fumehood"
}

variable "state_dir" {
  type    = string
  default = "/var/lib/fumehood"
}

variable "cache_dir" {
  type    = string
  default = "/var/cache/fumehood"
}

variable "peer_tls_dir" {
  description = "On each node: the cluster's ca.pem, and the node's own cert.pem and key.pem."
  type        = string
  default     = "/etc/fumehood/peer"
}

variable "serve_options" {
  description = "For fumehood serve, beside --listen."
  type        = list(string)
  default     = ["--tls-cert", "/etc/fumehood/api/cert.pem", "--tls-key", "/etc/fumehood/api/key.pem"]
}

variable "nomad" {
  description = "How a node reaches its own Nomad agent: members of cluster.nomad, in YAML's flow style."
  type        = string
  default     = "address: 'http://127.0.0.1:4646'"
}

variable "storage" {
  description = "The members of cluster.storage, in YAML's flow style. Without it, nothing moves between nodes."
  type        = string
  default     = ""
}

job "fumehood" {
  type      = "system"
  node_pool = "all"

  update {
    max_parallel = 1
  }

  group "fumehood" {
    # By default Nomad replaces the task when a cut link heals, which would end its sandboxes.
    disconnect {
      lost_after = "720h"
      replace    = false
      reconcile  = "keep_original"
    }

    restart {
      mode     = "delay"
      delay    = "2s"
      attempts = 5
      interval = "1m"
    }

    network {
      port "api" { static = 7380 }
      port "peer" { static = 7381 }
    }

    # Nodes find each other by this one,
    service {
      provider = "nomad"
      name     = "fumehood"
      port     = "peer"
      tags     = ["node=${node.unique.name}", "tiers=${meta.fumehood_tiers}"]
    }

    # and a load balancer finds them by this one.
    service {
      provider = "nomad"
      name     = "fumehood-api"
      port     = "api"
    }

    task "server" {
      driver = "raw_exec"
      # Time to pause the lasting sandboxes. The client's max_kill_timeout caps it.
      kill_signal  = "SIGTERM"
      kill_timeout = "10m"

      config {
        command = var.program
        args    = concat(["serve", "--listen", "$${NOMAD_ADDR_api}"], var.serve_options)
      }

      env {
        FUMEHOOD_CONFIG    = "${NOMAD_SECRETS_DIR}/config.yaml"
        FUMEHOOD_STATE_DIR = var.state_dir
        FUMEHOOD_CACHE_DIR = var.cache_dir
        PEER_TLS_DIR       = var.peer_tls_dir
      }

      # Its token, to which policy.hcl gives rights.
      identity {
        file = true
      }

      template {
        destination     = "secrets/config.yaml"
        perms           = "600"
        change_mode     = "signal"
        change_signal   = "SIGHUP"
        left_delimiter  = "<%"
        right_delimiter = "%>"
        data            = <<EOT
${file(var.config)}
cluster:
  node: "<% env "node.unique.name" %>"
  listen: "<% env "NOMAD_ADDR_peer" %>"
  <% with env "meta.fumehood_tiers" %>tiers: [<% . %>]<% end %>
  tls:
    ca: "<% env "PEER_TLS_DIR" %>/ca.pem"
    cert: "<% env "PEER_TLS_DIR" %>/cert.pem"
    key: "<% env "PEER_TLS_DIR" %>/key.pem"
  nomad: {${var.nomad}, node_id: "<% env "node.unique.id" %>", namespace: "<% env "NOMAD_NAMESPACE" %>",
          token: {file: "<% env "NOMAD_SECRETS_DIR" %>/nomad_token"}}
  ${var.storage == "" ? "" : "storage: {${var.storage}}"}
EOT
      }

      # The server's own. Sandboxes have cgroups of their own, within the configuration's capacity.
      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
