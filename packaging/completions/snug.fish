# Completion for fish. snug itself knows its commands and flags.
function __snug_offers
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    $words[1] --complete $words[2..-1] "$typed" 2>/dev/null
end
complete -c snug -n '__snug_offers | string length -q' -f -a '(__snug_offers)'
