reservedSystemCPUs: "0,8"
