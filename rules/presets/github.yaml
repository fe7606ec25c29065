about: GitHub's git, API and downloads. Write access adds push, GraphQL, issues, pull requests and contents. Keys, hooks and settings stay read-only.
key_from_env: true
# {repo} is any repository, or each of repos. With repos, paths that name no repository are closed.
routes:
  - &git
    host: github.com
    methods: [GET]
    paths: ["/{repo}/info/refs", "/{repo}.git/info/refs"]
    credential: {basic_user: x-access-token}
    limits: &large {timeout: 1h, idle: 10m, request: 64MiB, response: 16GiB}
  - <<: *git
    methods: [POST]
    read: true
    paths: ["/{repo}/git-upload-pack", "/{repo}.git/git-upload-pack"]
  - <<: *git
    access: write
    methods: [POST]
    paths: ["/{repo}/git-receive-pack", "/{repo}.git/git-receive-pack"]
    limits: {timeout: 1h, idle: 10m, request: 2GiB}
  - &api
    host: api.github.com
    methods: [GET, HEAD]
    paths: ["/repos/{repo}/**", /repositories/**, /user, /user/repos, /user/orgs, /users/**, /orgs/*, /orgs/*/repos,
            /search/**, /gists/**, /rate_limit, /meta, /]
    credential: {sandbox_env: [GH_TOKEN, GITHUB_TOKEN]}
    redirect_to: &downloads [codeload.github.com, release-assets.githubusercontent.com, objects.githubusercontent.com,
                             raw.githubusercontent.com]
    limits: *large
  - <<: *api
    access: write
    methods: [POST, PUT, PATCH, DELETE]
    paths: [/graphql, "/repos/{repo}/issues/**", "/repos/{repo}/pulls/**", "/repos/{repo}/contents/**", "/repos/{repo}/git/**",
            "/repos/{repo}/releases/**", "/repos/{repo}/statuses/**", "/repos/{repo}/labels/**", "/repos/{repo}/milestones/**",
            "/repos/{repo}/comments/**", "/repos/{repo}/commits/**", "/repos/{repo}/merges"]
  - host: github.com
    methods: [GET, HEAD]
    paths: ["/{repo}/**"]
    redirect_to: *downloads
    limits: *large
  - host: raw.githubusercontent.com
    methods: [GET, HEAD]
    paths: ["/{repo}/**"]
    limits: *large
