#!/bin/sh
# Stands in for build/espalier, and cuts its work to a few steps or episodes. Give it as --program
# to try one of the long scripts in bench/.
case "$*" in
train*--method\ draft* | train*--method\ text-world-model*) more="--steps 4 --draft.tokens 1024" ;;
train*) more="--steps 4" ;;
eval* | research*) more="--episodes 3" ;;
*) more= ;;
esac
exec "$(dirname "$0")/../build/espalier" "$@" $more
