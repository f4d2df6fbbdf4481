environment: production
public_url: http://localhost:8000/mcp
admin_url: http://localhost:8001
store_env_var: EMCP_DATABASE_URL
issuers:
  - name: keycloak
    issuer: http://keycloak.localhost:8080/realms/emcp
    audience: emcp-gateway
    scopes: [emcp]
    allow_plain_http: true
opa:
  url: http://opa:8181
  allow_plain_http: true
operators:
  issuer: keycloak
  audience: emcp-admin
  clients: [emcp-console]
  roles:
    viewer: [emcp-viewers]
    approver: [emcp-approvers]
    admin: [emcp-admins]
