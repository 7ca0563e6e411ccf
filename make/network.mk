NODE_TOOLS := kubernetes-node=1.34.3 socat=1.8.1.3
export PATH := $(PATH):$(TOOLS)/node-tools/bin:$(TOOLS)/nftables/bin:/usr/sbin

.PHONY: node-tools

e2e shell: node-tools

# conda-forge has neither nft nor ip. Where there is no apt, they have to be installed already.
node-tools:
	@python3 scripts/install_tools.py $(TOOLS)/node-tools $(NODE_TOOLS)
	@if ! { command -v nft && command -v ip; } > /dev/null && command -v apt-get > /dev/null; then \
		python3 scripts/unpack_debian.py $(TOOLS)/nftables nftables iproute2; fi
